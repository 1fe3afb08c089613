"""Recognise things at first sight, by comparing them with labelled examples."""

import lazy_loader

# Public names are listed in .pyi files, which editors and type checkers read, and are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
