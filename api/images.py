"""Flag and name images of classes never trained on."""

from firstsight.stubs import attach_job

__getattr__, __dir__, __all__ = attach_job(__file__)
