"""The kernels: each module chooses a launch shape and fills the template beside it."""
