"""Flag and name images of classes never trained on."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("firstsight", __file__)
