"""Finds the folders of a package, so that adding one touches no list."""

import importlib
import pkgutil
from typing import Any


def exported(package: str, name: str) -> list[Any]:
    """What each of the package's folders has under this name, if it has, in alphabetical order."""
    folders = (each.name for each in pkgutil.iter_modules(importlib.import_module(package).__path__) if each.ispkg)
    modules = (importlib.import_module(f"{package}.{folder}") for folder in sorted(folders))
    return [getattr(module, name) for module in modules if hasattr(module, name)]
