"""Writing local files so that neither a crash nor a power cut leaves half of one."""

import errno
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress


def replace_files(contents: Mapping[str, bytes]) -> None:
    """Replace the file at each path in one step.

    All are written before any is synced, so that the file system's journal can take them together.
    """
    partials = {}
    try:
        for path, data in contents.items():
            os.makedirs(folder := os.path.dirname(path), exist_ok=True)
            partials[path] = f"{folder}/.{uuid.uuid4().hex}.partial"  # readers of a folder skip it
            with open(partials[path], "wb") as stream:
                stream.write(data)
        for path, partial in partials.items():
            if contents[path]:  # or a power cut could leave the new name on an empty file
                sync_path(partial)
        for path, partial in partials.items():
            os.replace(partial, path)
    except BaseException:  # a full disk gets its space back, and Ctrl-C leaves nothing behind
        for partial in partials.values():
            with suppress(OSError):
                os.remove(partial)
        raise


def sync_path(path: str) -> None:
    """Wait until a file's bytes, or the names in a folder, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot
            raise
    finally:
        os.close(descriptor)
