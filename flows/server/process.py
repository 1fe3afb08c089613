"""The server process that `launcher` starts. It serves on a socket that it inherits, until stdin closes."""

import gc
import os
import socket
import sys
import threading
import time
from typing import Any

_STOP_SECONDS = 30  # a judgement of how long the server may take to store its last events


def main(descriptor: str) -> None:
    servers: list[Any] = []
    threading.Thread(target=_stop_with_parent, args=[servers], daemon=True).start()

    gc.disable()  # imports make many lasting objects, which it would walk again and again
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app()
    gc.freeze()
    gc.enable()
    servers.append(uvicorn.Server(uvicorn.Config(app, log_level="error")))
    servers[0].run([socket.socket(fileno=int(descriptor))])
    os._exit(0)


def _stop_with_parent(servers: list[Any]) -> None:
    """The pipe closes however the parent ends. A server that is up gets time to shut down."""
    os.read(sys.stdin.fileno(), 1)
    if servers and servers[0].started:
        servers[0].should_exit = True
        time.sleep(_STOP_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
