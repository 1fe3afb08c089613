"""Whatever happens to a folder between updates, the store holds each post once and misleads no reader."""

import gzip
import json
import lzma
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import xarray as xr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from firstsight.trends import ingest

from support.dump_files import at, cells

PACKERS = {"": bytes, ".gz": gzip.compress, ".xz": lzma.compress}
ANY = st.integers(0, 99)
SIZES = st.integers(2, 6)


@dataclass(eq=False)
class Log:
    """The model of a dump: its posts as (minute, tag), and the file that has them. They have no ids."""

    posts: list
    path: Path | None
    torn: bool = False
    is_read: bool = False  # whether the store has all of it, so that it may be deleted


class LiveFolder(RuleBasedStateMachine):
    """Every log has a quarter of an hour of its own, so the right counts are those of all the logs."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="firstsight-test-"))
        self.logs, self.names, self.held = [], count(), None

    def teardown(self):
        try:
            if self.logs:
                self.update()
        finally:
            shutil.rmtree(self.root)

    @property
    def present(self):
        return [log for log in self.logs if log.path]

    def pick(self, number):
        return self.present[number % len(self.present)]

    def write(self, log, path=None):
        if path:
            log.path.unlink()
        log.path = path or log.path
        lines = [json.dumps({"time": str(at(minute)), "text": f"#{tag}"}) + "\n" for minute, tag in log.posts]
        text = "".join(lines) + '{"time": "20' * log.torn
        log.path.parent.mkdir(parents=True, exist_ok=True)
        log.path.write_bytes(PACKERS.get(log.path.suffix, bytes)(text.encode()))

    def start(self, path, size, direction=1):
        first = direction * 15 * len(self.logs)
        self.logs.append(log := Log([(first + n, "ab"[n % 2]) for n in range(size)], path))
        self.write(log)

    def new_path(self, suffix="", folder=""):
        return self.root / "in" / folder / f"dump-{next(self.names)}{suffix}"

    @initialize()
    def first_dump(self):
        self.start(self.new_path(), 3)
        self.update()

    @rule(size=SIZES, direction=st.sampled_from([1, -1]))
    def deliver_or_backfill(self, size, direction):
        self.start(self.new_path(), size, direction)

    @rule(number=ANY, torn=st.booleans())
    def append(self, number, torn):
        log = self.pick(number)
        log.posts += [(min(log.posts[-1][0] + 1, log.posts[0][0] + 14), "c")] * 2
        log.torn, log.is_read = torn, False
        self.write(log)

    @rule(number=ANY, size=SIZES, suffix=st.sampled_from(list(PACKERS)))
    def rotate(self, number, size, suffix):
        log = self.pick(number)
        path = log.path
        self.write(log, self.new_path(suffix))
        self.start(path, size)

    @rule(one=ANY, other=ANY)
    def swap_names(self, one, other):
        one, other = self.pick(one), self.pick(other)
        one.path, other.path = other.path, one.path
        self.write(one)
        self.write(other)

    @rule(number=ANY, suffix=st.sampled_from(list(PACKERS)), folder=st.sampled_from(["", "old"]))
    def rename_move_or_pack(self, number, suffix, folder):
        self.write(self.pick(number), self.new_path(suffix, folder))

    @rule(number=ANY)
    def correct(self, number):
        """A correction is known by its name, so the store sees the name before and after."""
        self.update()
        log = self.pick(number)
        log.posts = [
            (minute, f"fixed{next(self.names) % 3}") for minute, _ in log.posts[: max(number % 7, 2)]
        ]
        self.write(log)
        self.update()

    @precondition(lambda self: len(self.present) > 1)
    @rule(number=ANY, size=SIZES, reuse_name=st.booleans())
    def prune(self, number, size, reuse_name):
        if (log := self.pick(number)).is_read:
            path, log.path = log.path, None
            path.unlink()
            if reuse_name:
                self.start(path, size)

    @rule()
    def hold_a_reader(self):
        self.held = xr.open_zarr(self.root / "out"), cells(xr.open_zarr(self.root / "out"))
        self.since = [self.held[1]]

    @rule()
    def update(self):
        found = cells(ingest(self.root / "in", self.root / "out", min_count=1, bin="1min", workers=1))
        assert found == Counter((tag, minute) for log in self.logs for minute, tag in log.posts)
        for log in self.logs:
            log.is_read = True
        if self.held:
            self.since.append(found)
            self.check_reader()

    def check_reader(self):
        """Each cell has a value that it has had since the dataset was opened, or else reading fails."""
        try:
            seen = cells(self.held[0])
        except (OSError, ValueError, RuntimeError):
            self.held = None
            return
        for cell in seen.keys() | self.held[1].keys():
            assert seen.get(cell) in [counts.get(cell) for counts in self.since]


TestLiveFolder = LiveFolder.TestCase
TestLiveFolder.settings = settings(max_examples=6, stateful_step_count=14)
