"""The routes, a resource to a module."""
