"""One writer at a time: a lock file that its holder keeps fresh, and that a dead run forfeits."""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import STORAGE_FAULTS, Location

# Judgements: a run may miss five heartbeats before another takes its place.
HEARTBEAT_SECONDS = 10
EXPIRY_SECONDS = 60

_ended: set[str] = set()  # leases that this process gave up, or failed to take, and may have left behind


class BusyError(InputError):
    """Another run holds the output."""


@dataclass(frozen=True)
class Permit:
    """What a run's tasks are sent, so that they can check its lease before they write."""

    file: Location
    store: Location
    id: str

    def is_held(self) -> bool:
        return _read(self.file).get("id") == self.id

    def confirm(self) -> None:
        """Stop a task that has outlived its run, or a run that stalled for so long that another took over."""
        if not self.is_held():
            raise InputError(f"{self.store} was taken over by another run: let that one finish")


class Lease:
    """The right to write `store`, held from construction until `release`."""

    def __init__(self, file: Location, store: Location) -> None:
        self.file, self.permit = file, Permit(file, store, uuid.uuid4().hex)
        self._holder = {"id": self.permit.id, "host": _host(), "pid": os.getpid()}
        try:
            is_ours = self._create(file) or self._take_over()
        except BaseException:  # the file may have been written, though no reply said so
            _ended.add(self.permit.id)
            raise
        if not is_ours:
            raise BusyError(
                f"{store} is being written by another run: wait for it to end. "
                f"If it died on another machine, try again in {EXPIRY_SECONDS} seconds"
            )
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    def confirm(self) -> None:
        self.permit.confirm()

    def is_held(self) -> bool:
        return self.permit.is_held()

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        try:
            if self.is_held():
                self.file.remove()
        except STORAGE_FAULTS:  # it expires by itself, and a retry in this process need not wait for that
            _ended.add(self.permit.id)

    def _content(self) -> bytes:
        return json.dumps(self._holder | {"beat": time.time()}).encode()

    def _take_over(self) -> bool:
        """Replace a dead run's lease. Of several runs that find it dead, a claim lets one through."""
        holder = _read(self.file)
        if not holder:  # its holder is between creating and writing it, or died there
            time.sleep(0.5)
            holder = _read(self.file)
        if (age := _age(self.file)) is None:
            return self._create(self.file)
        if holder and age <= EXPIRY_SECONDS and not _has_ended(holder):
            return False
        # The claim's name changes each minute, so a run that dies holding one blocks others only that long.
        claim = Location(f"{self.file.url}.claim{int(age // EXPIRY_SECONDS)}-{holder.get('id', '')}")
        if not self._create(claim):
            return False
        try:
            if _read(self.file) == holder:
                self.file.remove()
            return self._create(self.file)
        finally:
            claim.remove()

    def _create(self, file: Location) -> bool:
        """Write a file unless it exists, and say whether it is now this run's."""
        if file.is_local:
            return _create_on_disk(file, self._content())
        try:
            with file.explaining():
                file.fs.pipe_file(file.url, self._content(), mode="create")
        except OSError as error:  # S3 servers report a conflict in different ways
            if (holder := _read(file)) or isinstance(error, FileExistsError):
                return holder.get("id") == self.permit.id  # a retried request conflicts with its first try
            raise
        return True

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(*STORAGE_FAULTS):  # the storage may be back by the next beat
                if self.is_held():
                    self.file.write(self._content())


def _create_on_disk(file: Location, content: bytes) -> bool:
    os.makedirs(os.path.dirname(file.url), exist_ok=True)
    try:
        Path(file.url).touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        Path(file.url).write_bytes(content)
    except OSError:  # a full disk has room for a name, but not for what it should hold
        file.remove()
        raise
    return True


def _read(file: Location) -> dict[str, Any]:
    """Who holds a lease; nothing if its file is missing, empty or cut short."""
    try:
        return dict(json.loads(file.read() or ""))
    except ValueError:
        return {}


def _age(file: Location) -> float | None:
    """The seconds since a file was written, or None if it is missing.

    Machines' clocks differ, so both times are the storage's own: the present is read off a new file.
    """
    probe = Location(f"{file.url}.clock{uuid.uuid4().hex}")
    probe.write(b"")
    try:
        return max(float((file.fs.modified(probe.url) - file.fs.modified(file.url)).total_seconds()), 0)
    except FileNotFoundError:
        return None
    finally:
        probe.remove()


def _host() -> str:
    """Tells sets of process ids apart. Machines can share a name, and containers a machine too."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    if boot.exists() and namespace.exists():
        return f"{socket.gethostname()} {boot.read_text().strip()} {namespace.stat().st_ino}"
    return f"{socket.gethostname()} {psutil.boot_time()}"


def _has_ended(holder: dict[str, Any]) -> bool:
    """Whether this machine can tell that the holder is gone, without waiting for its lease to expire."""
    if holder["id"] in _ended:
        return True
    try:
        return holder["host"] == _host() and psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
