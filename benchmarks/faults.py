"""Break `ingest` and `scan` in every way we know, on disk and on SeaweedFS (`weed` must be on the PATH).

After each fault the job runs again. A trial passes if every read during and after the fault was allowed,
the rerun computed just the blocks that were unfinished, and its result equals that of an undisturbed run.
"""

import argparse
import logging
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import xarray as xr
from timing import table

from firstsight.pipelines.runtime.faults import is_transient
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.ingest.step import ingest
from firstsight.pipelines.trends.scan.step import scan
from firstsight.storage.files import locations
from firstsight.storage.files.locations import Location, s3_error_code
from firstsight.storage.store.lease import BusyError
from firstsight.storage.store.ledger import PRIVATE, SUCCESSOR, Ledger

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.history import between, make_history
from support.s3_proxy import Fault, s3_proxy
from support.servers import Seaweed, dask_cluster, wait_for

# Clients are forked with everything loaded, so that a seeded moment falls in the work.
PROCESSES = multiprocessing.get_context("forkserver")
STORES = {"counts": ("count", 0), "scores": ("score", np.nan)}
ATTEMPTS = 5
BAD_REPLIES = 20  # enough to outlast the five tries that botocore gives a request
FIRST, UPDATE, BACKFILL = "first run", "update", "backfill"
CHECKS = ("Struck a run", "Reads allowed", "Only unfinished blocks redone", "Result right")


def work(pipe, dumps, model, out, scheduler, largest_file, endpoint):
    """The client. It reports how many blocks it computed, and its error."""
    computed, handler, log = [], logging.Handler(), logging.getLogger("firstsight")
    handler.emit = lambda record: computed.append(record.args[1]) if "computed %s of" in record.msg else None
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    if largest_file:  # writes are cut short and then fail, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if endpoint:
        locations._OPTIONS["endpoint_url"] = endpoint
    try:
        ingest(dumps, f"{out}/counts.zarr", scheduler=scheduler)
        scan(f"{out}/counts.zarr", model, f"{out}/scores.zarr", scheduler=scheduler)
    except Exception as error:
        pipe.send((0, kind_of(error)))
    else:
        pipe.send((sum(computed), None))


def kind_of(error):
    if isinstance(error, BusyError):
        return "busy"
    if s3_error_code(error) in ("ExpiredToken", "AccessDenied"):
        return "refused"
    return "passing" if is_transient(error) else repr(error)


class Client:
    def __init__(self, site, dumps, out, scheduler=None, largest_file=None, endpoint=None):
        self._answer, pipe = PROCESSES.Pipe(duplex=False)
        self.process = PROCESSES.Process(
            target=work, args=(pipe, dumps, site.model, out, scheduler, largest_file, endpoint)
        )
        self.process.start()

    def result(self):
        self.process.join()
        return (0, "killed") if self.process.exitcode else self._answer.recv()

    def finish(self):
        computed, error = self.result()
        if error:
            raise RuntimeError(error)
        return computed


def read(out, name):
    found = leave_open(out, name)
    return None if found is None else found.load()


def leave_open(out, name):
    """As a notebook would. None if there is no store yet."""
    if not Location(f"{out}/{name}.zarr/zarr.json").exists():
        return None
    options = None if Location(out).is_local else {"use_listings_cache": False}
    return xr.open_zarr(f"{out}/{name}.zarr", storage_options=options, chunks=None)[STORES[name][0]]


def each_chunk_is_from(found, versions, fill):
    versions = [version.reindex_like(found, fill_value=fill).values for version in versions]
    height, width = found.encoding["chunks"]
    return all(
        any(
            np.allclose(found.values[chunk], version[chunk], 1e-3, 1e-3, equal_nan=True)
            for version in versions
        )
        for top in range(0, found.shape[0], height)
        for left in range(0, found.shape[1], width)
        for chunk in [np.s_[top : top + height, left : left + width]]
    )


def blocks(out):
    """Each block that a store has finished, with its fingerprint."""
    stores = [
        (name, Location(f"{out}/{name}.zarr{part}")) for name in STORES for part in ("", f"/{SUCCESSOR}")
    ]
    return {
        (name, *block)
        for name, store in stores
        for block in [
            *Ledger.read(store).blocks.items(),
            *(report.rsplit("-", 1) for report in (store / PRIVATE / "done").children()),
        ]
    }


def alert_ids(out):
    return xr.open_zarr(f"{out}/scores.zarr", group="alerts")["id"].values.tolist()


class Site:
    """Dumps and a model under one root, with the stores of undisturbed runs before and after an update."""

    def __init__(self, root, counts, onsets, days):
        self.root, self.model, self._runs = root, f"{root}/model.zarr", 0
        # The update brings new time, and late rows for the old.
        late, cut = np.arange(len(counts)) % 50 == 0, 0.6 * days
        files = {"old/1": between(counts[~late], 0, cut), "new/late": between(counts[late], 0, cut)}
        for name, content in (files | {"new/2": between(counts, cut, days)}).items():
            Location(f"{root}/dumps/{name}.parquet").write(content)
        self.dumps, self.before = f"{root}/dumps", {run: f"{root}/before-{run}" for run in (UPDATE, BACKFILL)}
        fit(ingest(self.dumps, f"{root}/history.zarr"), onsets, self.model)
        Client(self, f"{self.dumps}/old", self.before[UPDATE]).finish()
        Client(self, f"{self.dumps}/new/2.parquet", self.before[BACKFILL]).finish()
        self.seconds = {}
        for run in (UPDATE, BACKFILL, FIRST):
            out, start = self.new_folder(run), time.perf_counter()
            Client(self, self.dumps, out).finish()
            self.seconds[run], self.whole = time.perf_counter() - start, out
        self.old = {run: {name: read(out, name) for name in STORES} for run, out in self.before.items()}
        self.new = {name: read(self.whole, name) for name in STORES}
        assert int(self.new["counts"].sum()) == counts["count"].sum()

    def new_folder(self, run):
        self._runs += 1
        out = Location(f"{self.root}/run-{self._runs}")
        if run != FIRST:
            names = (before := Location(self.before[run])).files()
            out.fs.copy(*([(top / name).url for name in names] for top in (before, out)))
        return out.url

    def reads_well(self, out, run):
        return all(self.allows(read(out, name), name, run) for name in STORES)

    def allows(self, found, name, run):
        """The whole new store, or what was there before; in an update, each chunk of that is old or new."""
        new, fill = self.new[name], STORES[name][1]
        if found is None:
            return run == FIRST
        if found.shape == new.shape:
            return each_chunk_is_from(found, [new], fill)
        if run == FIRST or found.shape != (old := self.old[run][name]).shape:
            return False
        return each_chunk_is_from(found, [old, new] if run == UPDATE else [old], fill)


class Trial:
    """One run to break. Each fault is a method that says whether it struck the run."""

    def __init__(self, site, run, share, bench):
        self.site, self.run, self.bench, self.out = site, run, bench, site.new_folder(run)
        self.share, self.reads, self.errors = share, [], []
        self.held = {name: leave_open(self.out, name) for name in STORES}

    def start(self, **options):
        return Client(self.site, self.site.dumps, self.out, **options)

    def wait(self):
        time.sleep(self.share * self.site.seconds[self.run])

    def watch(self, client):
        """Read until the client ends, and give its error."""
        while client.process.is_alive():
            self.reads.append(self.site.reads_well(self.out, self.run))
            client.process.join(0.3)
        self.errors.append(client.result()[1])
        return self.errors[-1]

    def kill_client(self):
        client = self.start()
        self.wait()
        client.process.kill()
        return client.result()[1] == "killed"

    def kill_worker(self):
        from distributed import Client as DaskClient

        with dask_cluster(self.bench.scratch / "dask") as (address, workers), DaskClient(address) as dask:
            dask.wait_for_workers(2)
            pids, client, busy = dask.run(os.getpid), self.start(scheduler=address), []
            self.wait()
            while client.process.is_alive() and not busy:
                busy = [pids[worker] for worker, tasks in dask.processing().items() if tasks]
            for worker in workers:
                if busy[:1] == [worker.pid]:
                    worker.kill()
            self.watch(client)
        return bool(busy)

    def stop_s3(self):
        client = self.start()
        self.wait()
        struck = client.process.is_alive()
        self.bench.s3_running.close()
        time.sleep(self.bench.outage)
        self.bench.s3_running.enter_context(self.bench.s3.up())
        wait_for(self._s3_is_whole)
        self.watch(client)
        return struck

    def _s3_is_whole(self):
        with suppress(OSError):  # it takes new files a little before it serves the old ones
            return read(self.site.before[UPDATE], "counts") is not None

    def answer_503(self):
        return self._answer_with(Fault("", "ServiceUnavailable", times=BAD_REPLIES))

    def expire_token(self):
        return self._answer_with(Fault("", "ExpiredToken"))

    def refuse_deletes(self):
        return self._answer_with(Fault("POST .*delete|DELETE", "AccessDenied"))

    def _answer_with(self, fault):
        with s3_proxy(self.bench.s3.options["endpoint_url"]) as (endpoint, faults):
            client = self.start(endpoint=endpoint)
            self.wait()
            faults.append(fault)
            self.watch(client)
        return bool(fault.struck)

    def _held_reads_well(self, name):
        """A dataset that was opened before the run may fail, but gives no wrong numbers."""
        try:
            found = self.held[name].load()
        except Exception:
            return True
        return self.site.allows(found, name, self.run)

    def fill_disk(self):
        return bool(self.watch(self.start(largest_file=int(2 ** (7 + 10 * self.share)))))

    def run_twice(self):
        first = self.start()
        self.wait()
        return "busy" in [self.watch(client) for client in (self.start(), first)]

    def judge(self, fault):
        struck, site = fault(self), self.site
        self.reads.append(site.reads_well(self.out, self.run))
        finished, computed = blocks(self.out), self.start().finish()
        self.reads += [self._held_reads_well(name) for name in STORES if self.run != FIRST]
        right = all(
            (found := read(self.out, name)).shape == site.new[name].shape
            and each_chunk_is_from(found, [site.new[name]], fill)
            for name, (_, fill) in STORES.items()
        )
        right = right and alert_ids(self.out) == alert_ids(site.whole)
        redone = computed == len(blocks(self.out) - finished)
        unexpected = [error for error in self.errors if error not in (None, "busy", "passing", "refused")]
        for error in unexpected:
            print(f"{fault.__name__}: a flow would not retry {error}", file=sys.stderr)
        Location(self.out).remove()
        return struck, all(self.reads), redone, right and not unexpected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="of the client, in each kind of run")
    parser.add_argument("--others", type=int, default=4, help="trials of each other fault")
    parser.add_argument("--outage", type=float, default=30, help="seconds for which S3 is down")
    parser.add_argument("--topics", type=int, default=600)
    parser.add_argument("--days", type=int, default=3)
    parser.add_argument("--on", nargs="+", choices=["disk", "S3"], default=["disk", "S3"])
    parser.add_argument("--only", default="", metavar="PATTERN", help="just the faults whose name matches")
    bench, failed = parser.parse_args(), []
    others = [(UPDATE, FIRST, BACKFILL)[number % 3] for number in range(bench.others)]
    faults = [
        *((f"`kill -9`, {run}", Trial.kill_client, [run] * bench.kills) for run in (FIRST, UPDATE, BACKFILL)),
        ("Dask worker killed", Trial.kill_worker, others),
        ("Full disk", Trial.fill_disk, others),
        ("Two runs", Trial.run_twice, others),
        (f"S3 down for {bench.outage:g} s", Trial.stop_s3, others),
        ("S3 answers 503", Trial.answer_503, others),
        ("S3 token expires", Trial.expire_token, others),
        ("S3 refuses deletes", Trial.refuse_deletes, others),
    ]

    faults = [fault for fault in faults if re.search(bench.only, fault[0])]

    def rows():
        history = make_history(bench.days, bench.topics, usual=0.1)
        for place in bench.on:
            site = Site(
                bench.s3.bucket if place == "S3" else str(bench.scratch / "disk"), *history, bench.days
            )
            for name, fault, runs in faults:
                if name.startswith("S3") and place != "S3":
                    continue
                tally, random = Counter(), np.random.default_rng(list(name.encode()))
                for run in runs:
                    # A fault that comes after the run has ended shows nothing, so it is tried earlier.
                    for share in random.uniform() * 0.7 ** np.arange(ATTEMPTS):
                        verdicts = Trial(site, run, share, bench).judge(fault)
                        if verdicts[0] or not all(verdicts[1:]):
                            break
                    tally.update(dict(zip(CHECKS, map(int, verdicts), strict=True)))
                    print(
                        place,
                        name,
                        f"at {share:.2f}:",
                        *map(int, verdicts),
                        time.strftime("%X"),
                        file=sys.stderr,
                    )
                    failed.append(not all(verdicts[1:]))
                yield place, name, len(runs), *(tally[check] for check in CHECKS)

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as bench.s3_running:
        bench.scratch, bench.s3 = Path(scratch), Seaweed(Path(scratch) / "s3")
        os.environ.update(bench.s3.env, PYTHONPATH=os.pathsep.join(sys.path))
        PROCESSES.set_forkserver_preload(["faults", "warm", "pyarrow.parquet"])
        if "S3" in bench.on:
            bench.s3_running.enter_context(bench.s3.up())
        table("Faults", ["Storage", "Fault", "Trials", *CHECKS], rows())
    sys.exit(any(failed))


if __name__ == "__main__":
    main()
