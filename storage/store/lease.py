"""One writer at a time: a lock file that its holder keeps fresh, and that a dead run forfeits."""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import psutil

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import STORAGE_FAULTS, Location

# Judgements: a run may miss five heartbeats before another takes its place.
HEARTBEAT_SECONDS = 10
EXPIRY_SECONDS = 60

_abandoned: set[str] = set()  # leases of this process that it gave up but could not delete


class BusyError(InputError):
    """Another run holds the output."""


class Lease:
    """The right to write `store`, held from construction until `release`."""

    def __init__(self, file: Location, store: Location) -> None:
        self.file, self._store = file, store
        self._holder = {"id": uuid.uuid4().hex, "host": _host(), "pid": os.getpid()}
        if not (self._create(file) or self._take_over()):
            raise BusyError(
                f"{store} is being written by another run: wait for it to end. "
                f"If it died on another machine, try again in {EXPIRY_SECONDS} seconds"
            )
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    def confirm(self) -> None:
        """Stop a run that stalled for so long that another took over."""
        if not self.is_held():
            raise InputError(f"{self._store} was taken over by another run: let that one finish")

    def is_held(self) -> bool:
        return (self._read() or {}).get("id") == self._holder["id"]

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        try:
            if self.is_held():
                self.file.remove()
        except STORAGE_FAULTS:  # it expires by itself, and a retry in this process need not wait for that
            _abandoned.add(str(self._holder["id"]))

    def _content(self) -> bytes:
        return json.dumps(self._holder | {"beat": time.time()}).encode()

    def _take_over(self) -> bool:
        """Replace a dead run's lease. Of several runs that find it dead, a claim lets one through."""
        holder = self._read()
        if holder and not _has_ended(holder):
            return False
        # Named by the minute, so that a run that dies holding its claim keeps nobody out for longer.
        claim = Location(f"{self.file.url}.claim{int(time.time() // EXPIRY_SECONDS)}")
        if not self._create(claim):
            return False
        try:
            if self._read() == holder:
                self.file.remove()
            return self._create(self.file)
        finally:
            claim.remove()

    def _create(self, file: Location) -> bool:
        if file.is_local:
            os.makedirs(os.path.dirname(file.url), exist_ok=True)
        try:
            with file.fs.open(file.url, "xb") as stream:
                stream.write(self._content())
        except OSError:  # S3 servers report a conflict in different ways
            if file.exists():
                return False
            raise
        return True

    def _read(self) -> dict[str, Any] | None:
        content = self.file.read()
        if content == b"":  # its holder is between creating and writing it, or died there
            time.sleep(0.5)
            content = self.file.read()
        return json.loads(content) if content else None

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(*STORAGE_FAULTS):  # the storage may be back by the next beat
                if self.is_held():
                    self.file.write(self._content())


def _host() -> str:
    """The host name and the PID namespace, since containers can share a name but not process ids."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()} {os.stat(namespace).st_ino if os.path.exists(namespace) else ''}"


def _has_ended(holder: dict[str, Any]) -> bool:
    if holder["id"] in _abandoned or time.time() - holder["beat"] > EXPIRY_SECONDS:
        return True
    try:
        return holder["host"] == _host() and psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
