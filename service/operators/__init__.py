"""The operators, a family to a module."""

import importlib
import pkgutil


def register_all() -> None:
    """Not done on import, because operators that run subgraphs import the code that looks operators up."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
