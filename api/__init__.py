"""Recognise things at first sight, by comparing them with labelled examples."""

import lazy_loader

# Public names are listed in .pyi files, which editors and type checkers read, and are imported on first use.
# A stub's imports are relative to this package, so the modules of the jobs pass its name too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
