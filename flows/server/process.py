"""The process behind `flows.server`. It prints its address, and serves until its input is closed."""

import gc
import os
import socket
import sys
import threading
import time
from typing import Any

_STOP_SECONDS = 3


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/api", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads on, and a full pipe would block
    servers: list[Any] = []
    threading.Thread(target=_stop_with_parent, args=[servers], daemon=True).start()

    gc.set_threshold(100_000)
    import uvicorn
    from prefect.server.api.server import create_app

    servers.append(uvicorn.Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error")))
    servers[0].run([listener])
    os._exit(0)


def _stop_with_parent(servers: list[Any]) -> None:
    """The pipe closes however the parent ends. A server that is up gets time to store its last events."""
    os.read(sys.stdin.fileno(), 1)
    if servers and servers[0].started:
        servers[0].should_exit = True
        time.sleep(_STOP_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main()
