"""Forecast which topics will trend."""

from firstsight.stubs import attach_job

__getattr__, __dir__, __all__ = attach_job(__file__)
