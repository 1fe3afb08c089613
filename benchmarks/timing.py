"""Timing side by side, and printing the result as Markdown."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OPENBLAS", "OMP", "MKL", "NUMBA")}
# Some machines set these for old builds of OpenBLAS, and they slow a current one.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "NUMBA_BOUNDSCHECK")


def on_one_core():
    """Start this script again with every library on one thread, and BLAS free to pick its best kernel."""
    wanted = {name: value for name, value in os.environ.items() if name not in HANDICAPS} | ONE_THREAD
    if wanted != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.argv], wanted)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(*calls, budget=1.0, rounds=3):
    """The best time of each call. They take turns, so that a busy moment hits all alike."""
    best, spent, done = [float("inf")] * len(calls), 0.0, 0
    while done < rounds or (spent < budget and done < 200):
        times = [seconds(call) for call in calls]
        best, spent, done = list(map(min, best, times)), spent + sum(times), done + 1
    return best


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


# This process's peak memory in MB, on Linux. getrusage would give the parent's, which a child inherits.
PEAK = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024"


def in_process(code, *args, **variables):
    """Run Python in a fresh process. Gives the last line that it prints and its peak memory in MB."""
    command = [sys.executable, "-c", f"{code}\nprint({PEAK})", *map(str, args)]
    *_, line, peak = subprocess.check_output(command, text=True, env=os.environ | variables).splitlines()
    return line, float(peak)


def machine():
    import llvmlite.binding
    import numpy  # noqa: F401  (loads BLAS)
    from threadpoolctl import threadpool_info

    from firstsight.kernels.simd.lanes import WIDTH

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.processor())
    blas = next(
        (f"{p['internal_api']} {p['version']}, {p.get('architecture')}" for p in threadpool_info()), "BLAS"
    )
    return f"{name} ({llvmlite.binding.get_host_cpu_name()}), {os.cpu_count()} cores, {WIDTH} lanes; {blas}"
