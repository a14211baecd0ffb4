"""Tell real street change from the noise of photographing a street twice.

Each command is a function of the same name. The names here are the whole public interface. They
are imported on first use, so that only the functions that run a network load torch.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
