"""One module per data set. Each defines a `Source`, which registers under its `kind`."""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
