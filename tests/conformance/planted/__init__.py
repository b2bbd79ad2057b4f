"""Faults planted in a wrapper around a real plugin. Run with `python -m planted.hunt SELECTOR [FAULT]`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if _module.name.endswith("faults"):
        importlib.import_module(f"{__name__}.{_module.name}")
