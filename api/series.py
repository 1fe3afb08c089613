"""Classify whole series, and compare them with one another."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("firstsight", __file__)
