"""A telephone-degradation simulator and measurement lab.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that starting the
program costs only what the job at hand needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
