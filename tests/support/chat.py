"""A chat webhook on loopback."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

SECRET = "hunter2"
_PATH = f"/hooks/{SECRET}?sig={SECRET}%2F"


@contextmanager
def chat_channel():
    """At its `url`, it answers with each status in `failures`, and then adds messages to `texts`."""
    found = SimpleNamespace(failures=[], texts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert self.path == _PATH
            if not found.failures:
                found.texts.append(body["text"])
            self.send_response(found.failures.pop(0) if found.failures else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        found.url = f"http://127.0.0.1:{server.server_port}{_PATH}"
        try:
            yield found
        finally:
            server.shutdown()


def story_ids(texts):
    return [found[1] for text in texts if (found := re.search(r"Story (\w+)$", text))]
