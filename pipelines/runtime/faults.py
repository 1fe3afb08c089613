"""Which failures are not bugs, and which of those are worth another try."""

import duckdb
from botocore import exceptions

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import STORAGE_FAULTS
from firstsight.storage.store.lease import BusyError
from firstsight.storage.store.outputs import ChangedSettingsError

# Flows reach storage only through pipelines.
__all__ = ["NOT_BUGS", "ChangedSettingsError", "InputError", "NoSchedulerError", "is_transient"]

NOT_BUGS = (InputError, *STORAGE_FAULTS, duckdb.IOException)
"""A user needs only the message of these. DuckDB has an error of its own for a full disk."""

_TRANSIENT = (OSError, duckdb.IOException, exceptions.ConnectionError, exceptions.HTTPClientError)
_PERMANENT = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


class NoSchedulerError(InputError):
    """No Dask scheduler answers. Its address may be wrong, or it may be restarting."""


def is_transient(error: BaseException, wait_for_others: bool = False) -> bool:
    """A lost connection or a full disk may be gone in a minute; bad input or a missing file will not."""
    if isinstance(error, BusyError | NoSchedulerError):
        return wait_for_others
    return isinstance(error, _TRANSIENT) and not isinstance(error, _PERMANENT)
