"""Packages in which a new file needs no mention elsewhere."""

import importlib
import pkgutil


def import_every_module(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
