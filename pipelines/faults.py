"""Which failures are worth another try."""

from botocore import exceptions

from firstsight.storage.errors import InputError
from firstsight.storage.lease import BusyError

__all__ = ["InputError", "may_pass"]  # flows reach storage only through pipelines

_PASSING = (OSError, exceptions.ConnectionError, exceptions.HTTPClientError)
_LASTING = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def may_pass(error: BaseException, wait_for_others: bool = False) -> bool:
    """A lost connection or a full disk may be gone in a minute; bad input or a missing file will not."""
    if isinstance(error, BusyError):
        return wait_for_others
    return isinstance(error, _PASSING) and not isinstance(error, _LASTING)
