"""Forecast which topics will trend."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("firstsight", __file__)
