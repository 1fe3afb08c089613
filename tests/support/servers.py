"""Real servers as processes on loopback, for the tests and the benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import s3fs

from firstsight.storage.files.locations import STORAGE_FAULTS

KEY, SECRET = "site-key", "site-secret-that-must-stay-out"
PYTHON = [sys.executable, "-m"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def free_ports(count):
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_for(check, seconds=180, pause=0.2):
    """The first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {check}"
        time.sleep(pause)
    return result


@contextmanager
def running(command, folder, env=None, port=None):
    """A process with its own folder, which holds its log. It is killed with all its children."""

    def listens():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        if port:
            wait_for(listens)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def prefect_at(port, folder, env, *options):
    command = [*PYTHON, "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, *options]
    return running(command, folder, env, port)


@contextmanager
def dask_cluster(folder, env=None, size=2):
    """The address of a scheduler, and its worker processes."""
    (port,) = free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    worker = [*PYTHON, "dask", "worker", address, *_LOOPBACK, "--nthreads", "1", "--no-nanny"]
    scheduler = [*PYTHON, "dask", "scheduler", *_LOOPBACK, "--port", port]
    with running(scheduler, folder / "scheduler", env, port), ExitStack() as stack:
        folders = [folder / f"worker-{number + 1}" for number in range(size)]
        yield address, [stack.enter_context(running(worker, own, env)) for own in folders]


class Seaweed:
    """An S3 server that checks credentials and has one bucket. It keeps its data and ports over a restart."""

    bucket = "s3://site"

    def __init__(self, folder):
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        self._folder, self._ports = folder, dict(zip(names, free_ports(len(names)), strict=True))
        endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.options = {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "use_listings_cache": False}
        self.fs = s3fs.S3FileSystem(**self.options)
        self.env = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @contextmanager
    def up(self):
        command = [
            *("weed", "server", f"-dir={self._folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"),
            *("-volume.max=50", "-s3", "-s3.port.iceberg=0"),
            *(f"-{name}={port}" for name, port in self._ports.items()),
        ]
        with running(command, self._folder, os.environ | self.env, self._ports["s3.port"]) as process:
            wait_for(self._takes_files)
            yield process

    def _takes_files(self):
        with suppress(*STORAGE_FAULTS):
            if not self.fs.exists(self.bucket):
                self.fs.mkdir(self.bucket)
            self.fs.pipe_file(f"{self.bucket}/ready", b"ready")
            return True
        return False
