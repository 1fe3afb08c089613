"""The server process that `launcher` starts. It serves on a socket that it inherits, until stdin closes."""

import gc
import os
import socket
import sys
import threading
import time
from typing import Any

# How long each kind of server may take to store its last events. Judgements: a person waits for the first.
_STOP_SECONDS = {"ephemeral": 3, "full": 30}


def main(descriptor: str, kind: str) -> None:
    servers: list[Any] = []
    threading.Thread(target=_stop_with_parent, args=[servers, _STOP_SECONDS[kind]], daemon=True).start()

    gc.disable()  # imports make many lasting objects, which it would walk again and again
    from prefect.settings import get_current_settings

    if get_current_settings().api.url:  # another server may be using the database
        os._exit(0)
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=kind == "ephemeral")
    gc.freeze()
    gc.enable()
    servers.append(uvicorn.Server(uvicorn.Config(app, log_level="error")))
    servers[0].run([socket.socket(fileno=int(descriptor))])
    os._exit(0)


def _stop_with_parent(servers: list[Any], seconds: float) -> None:
    """The pipe closes however the parent ends. A server that is up gets `seconds` to shut down."""
    os.read(sys.stdin.fileno(), 1)
    if servers and servers[0].started:
        servers[0].should_exit = True
        time.sleep(seconds)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
