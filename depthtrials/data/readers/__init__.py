"""One module per data set. Each defines a `Source`, which registers under its `kind`."""

from depthtrials.common.plugins import import_every_module

import_every_module(__name__)
