"""The subcommands of `shaderserve`."""
