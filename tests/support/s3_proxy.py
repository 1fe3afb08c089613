"""A proxy on loopback, in front of a test S3 server, that gives S3's error replies when told to."""

import http.client
import re
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

STATUS = {
    "AccessDenied": 403,
    "ExpiredToken": 400,
    "InternalError": 500,
    "InvalidObjectState": 403,
    "ServiceUnavailable": 503,
    "SignatureDoesNotMatch": 403,
}


@dataclass
class Fault:
    """The error `code`, for requests whose method and path match `pattern`, such as ``PUT .*lease``.

    The first `skip` of them pass, and then `times` of them fail. If `too_late`, the server has carried the
    request out by then. A bulk delete succeeds as a whole, and lists the error for each of its keys.
    """

    pattern: str
    code: str = "ServiceUnavailable"
    skip: int = 0
    times: float = float("inf")
    too_late: bool = False
    struck: int = 0

    def strikes(self, request):
        if not re.match(self.pattern, request):
            return False
        self.skip -= 1
        strikes = self.skip < 0 and self.struck < self.times
        self.struck += strikes
        return strikes


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            request = f"{self.command} {unquote(self.path)}"
            fault = next((fault for fault in self.server.faults if fault.strikes(request)), None)
        if not fault or fault.too_late:
            with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                status, headers, content = reply.status, dict(reply.getheaders()), reply.read()
        if fault:
            status, headers, content = (*self._error(fault.code, body),)
        if self.command != "HEAD":
            headers["Content-Length"] = str(len(content))
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _error(self, code, body):
        reason = f"<Code>{code}</Code><Message>{code}</Message>"
        if urlsplit(self.path).query.startswith("delete"):
            keys = re.findall("<Key>.*?</Key>", body.decode())
            errors = "".join(f"<Error>{key}{reason}</Error>" for key in keys)
            return 200, {}, f"<DeleteResult>{errors}</DeleteResult>".encode()
        return STATUS[code], {"Content-Length": "0"}, f"<Error>{reason}</Error>".encode()


@contextmanager
def s3_proxy(endpoint):
    """The URL of a proxy for the server at `endpoint`, on loopback, and the list in which to put faults."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.upstream, server.faults, server.lock = urlsplit(endpoint).port, [], threading.Lock()
        server.block_on_close = False  # clients keep their connections open
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.faults
        finally:
            server.shutdown()
