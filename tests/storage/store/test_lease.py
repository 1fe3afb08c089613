"""One run writes a store at a time, whatever the clocks, host names and replies of the storage."""

import errno
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from firstsight import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.store import lease
from firstsight.storage.store.drafts import BlockWriter
from firstsight.storage.store.lease import BusyError, Lease
from firstsight.storage.store.outputs import open_output

from support.copier import TABLE, VALUES, Copier, assert_holds
from support.s3_proxy import Fault


def held_by(folder, **holder):
    file = Location.of(folder) / "lease.json"
    file.write(
        json.dumps({"id": "other", "host": "elsewhere", "pid": 1, "beat": time.time()} | holder).encode()
    )
    return file


def test_a_second_writer_is_refused(out):
    with open_output(out, TABLE), pytest.raises(InputError, match="another run"):
        Copier()(VALUES, out)
    Copier()(VALUES, out)
    assert_holds(out, VALUES)


def test_a_killed_writer_forfeits_its_lease_at_once(tmp_path):
    script = (
        "import os, sys; from firstsight.storage.store.outputs import *\n"
        "with open_output(sys.argv[1], Kind('table', '', {})): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == -9
    assert (tmp_path / "out/_firstsight/lease.json").exists()
    assert Copier()(VALUES, tmp_path / "out")["value"].sum() == VALUES.sum()


def test_of_two_runs_that_find_a_lease_dead_only_one_takes_it(tmp_path, monkeypatch):
    file, quicker = held_by(tmp_path), []
    os.utime(file.url, (0, 0))

    def overtaken(file):
        monkeypatch.undo()
        quicker.append(Lease(file, file))
        return 100

    monkeypatch.setattr(lease, "_age", overtaken)
    with pytest.raises(BusyError):
        Lease(file, file)
    assert quicker[0].is_held()
    quicker[0].release()


def test_a_lease_expires_by_the_storages_clock_not_the_holders(out, monkeypatch):
    file = held_by(out, beat=time.time() - 3600)
    with pytest.raises(BusyError):
        Lease(file, file)
    held_by(out, beat=time.time() + 3600)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.9)
    time.sleep(1)
    Lease(file, file).release()
    assert Location.of(out).children() == []


def test_a_live_run_on_another_machine_of_the_same_name_keeps_its_lease(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", lambda _: "another boot")
        patch.setattr("psutil.boot_time", lambda: 0)
        file = held_by(tmp_path, host=lease._host(), pid=2**22 + 1)  # no process here has so high a number
    with pytest.raises(BusyError):
        Lease(file, file)


def test_a_retried_request_does_not_lock_a_run_out_of_its_own_lease(bucket, faults):
    faults.append(fault := Fault("PUT .*lease.json", "InternalError", times=1, too_late=True))
    Copier()(VALUES[:2], f"{bucket}/out")
    assert fault.struck


def test_a_full_disk_is_reported_and_leaves_no_lease(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
        patch.setattr(Path, "write_bytes", full)
        Lease(file := Location.of(tmp_path / "lease.json"), file)
    assert list(tmp_path.iterdir()) == []


def test_a_task_that_outlives_its_run_writes_nothing(tmp_path, monkeypatch):
    Copier()(VALUES, out := str(tmp_path / "out"))
    late, call = [], BlockWriter.__call__
    with monkeypatch.context() as patch, pytest.raises(InputError, match="did not arrive"):  # noqa: PT012
        patch.setattr(BlockWriter, "__call__", lambda *args: late.append(args))
        Copier()(VALUES + 1, out)
    Copier()(VALUES, out)
    with pytest.raises(InputError, match="taken over"):
        call(*late[0])
    assert_holds(out, VALUES)
