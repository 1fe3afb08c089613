"""Classify whole series, and compare them with one another."""

from firstsight.stubs import attach_job

__getattr__, __dir__, __all__ = attach_job(__file__)
