"""Serves the page for labelling on loopback, below a secret path that only its browser is told."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import unquote

import msgspec

from vdrfreeze.errors import Unavailable, VdrfreezeError
from vdrfreeze.workflows.labelling.session import Action, LabelSession

FILES = {
    "": ("label.html", "text/html"),
    "label.js": ("label.js", "text/javascript"),
    "label.css": ("label.css", "text/css"),
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
MAX_REQUEST_BYTES = 65_536
JSON = "application/json"


class LabelServer(ThreadingHTTPServer):
    """Does one thing at a time for any number of tabs. `port` may be 0, for a free one."""

    def __init__(self, session: LabelSession, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise Unavailable(
                f"cannot listen on port {port}: {error}", "Leave out --port."
            ) from error
        self.session = session
        self.lock = threading.Lock()
        self.root = f"/{secrets.token_urlsafe(24)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # and not that of HTTPServer, which looks up our name
        self.server_port = self.server_address[1]


class _Handler(BaseHTTPRequestHandler):
    server: LabelServer
    timeout = 30

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self, route: Callable[[str], tuple[bytes, str]]) -> None:
        root = self.server.root
        host = self.headers.get("Host", "").rpartition(":")[0]
        is_ours = secrets.compare_digest(self.path[: len(root)].encode(), root.encode())
        status, body, kind = 404, b"Open the address that `vdrfreeze label` printed.", "text/plain"
        if is_ours and host in ("127.0.0.1", "localhost"):
            try:
                status, (body, kind) = 200, route(self.path[len(root) :])
            except VdrfreezeError as error:
                status, body = 500, " ".join(error.lines()).encode()
            except OSError as error:
                status, body = (
                    500,
                    f"{error}. If a spreadsheet has the file open, close it.".encode(),
                )
            except (LookupError, ValueError):
                status, body = 400, b"There is no such question or page."
        with suppress(ConnectionError):  # the tab was closed
            self.send_response(status)
            for name, value in HEADERS.items():
                self.send_header(name, value)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def _get(self, path: str) -> tuple[bytes, str]:
        session = self.server.session
        with self.server.lock:
            match path.split("/"):
                case ["view"]:
                    return msgspec.json.encode(session.view()), JSON
                case ["image", task, place]:
                    return session.image(int(task), int(place)), "image/png"
                case ["search", task, words]:
                    return msgspec.json.encode(session.search(int(task), unquote(words))), JSON
        name, kind = FILES[path]
        return Path(__file__).with_name(name).read_bytes(), kind

    def _post(self, _: str) -> tuple[bytes, str]:
        length = min(MAX_REQUEST_BYTES, abs(int(self.headers.get("Content-Length", 0))))
        action = msgspec.json.decode(self.rfile.read(length), type=Action)
        with self.server.lock:
            self.server.session.act(action)
            return msgspec.json.encode(self.server.session.view()), JSON
