"""The command as a process of its own: a quick start, and a clean stop on Ctrl-C."""

import functools
import gc
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it
_YOUNG_OBJECTS = (
    1_000_000  # more than the imports make, so the collector does not walk those during the start
)
_SWITCH_SECONDS = 2e-4  # Python's own 5 ms keeps a thread waiting for the GIL after each kernel or file


def command_name(args: Sequence[str]) -> str | None:
    """The first word that is not one of the program's own options, none of which takes a value.

    >>> command_name(["--verbose", "serve", "--port", "4300"])
    'serve'
    """
    return next((arg for arg in args if not arg.startswith("-")), None)


@contextmanager
def own_process(grace_seconds: float, as_sigterm: bool = False) -> Iterator[None]:
    """Run a command so that Ctrl-C or SIGTERM ends it with one line, and leaves no process or temporary file.

    The signal unwinds the command, which releases its store and records its flow run. That can stall: a
    task may take minutes, and native code may swallow the exception. So after `grace_seconds`, or at a
    second Ctrl-C, the process just exits. Stores survive that, as they do a kill.

    With `as_sigterm`, Ctrl-C goes to the handler that the command has set for SIGTERM, once it has one.
    """
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.setswitchinterval(_SWITCH_SECONDS)
    scratch = tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="firstsight-")
    received: list[int] = []

    @functools.cache
    def say_stopped() -> None:
        os.write(2, _SHOW_CURSOR * os.isatty(2) + b"Stopped.\n")

    def leave() -> NoReturn:
        try:
            _kill_children()
            shutil.rmtree(scratch, ignore_errors=True)
            say_stopped()
        finally:
            os._exit(128 + received[0])

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1:
            leave()
        logging.disable()
        sys.unraisablehook, threading.excepthook = lambda _: None, lambda _: None
        deadline = threading.Timer(grace_seconds, leave)
        deadline.daemon = True
        deadline.start()
        handler = signal.getsignal(signal.SIGTERM)
        if not as_sigterm or handler is stop or not callable(handler):
            raise KeyboardInterrupt
        handler(signal.SIGTERM, frame)

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as it is for a script's background job
            signal.signal(number, stop)
    try:
        yield
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        gc.freeze()  # or the exit walks them too
        if received:  # in place of whatever error a library has made of the interruption
            say_stopped()
            sys.exit(128 + received[0])


def _kill_children() -> None:
    import psutil

    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, timeout=1)
