"""A Hugging Face Hub on loopback, which a test can alter and make unreliable."""

import hashlib
import json
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

HEAD = "ab" * 20  # the commit that a branch resolves to
LFS = (".parquet", ".zip", ".pdf", ".onnx", ".onnx_data")
ROUTES = {
    "revision": r"/api/(?:dataset|model)s/([^/]+/[^/]+)/revision/(.+)",
    "tree": r"/api/(?:dataset|model)s/([^/]+/[^/]+)/tree/(.+)",
    "resolve": r"(?:/datasets)?/([^/]+/[^/]+)/resolve/[^/]+/(.+)",
}


class Hub:
    def __init__(self, tls=None):
        self.repositories = {}  # name -> path -> bytes
        self.swapped = {}  # path -> other bytes to serve, while the listing stays as it was
        self.tokens = {}  # gated repository -> the token that opens it
        self.faults = []  # for the next downloads: a status, or ("cut", bytes to send)
        self.page_size = 1000
        self.requests = []  # (route, path, Range header)
        self.link_host = None  # for the links between a listing's pages, as a mirror may leave it
        self.cdn = None  # the address to which the downloads of large files are redirected
        self.before_download = lambda path: None  # called in the request's own thread
        self.bytes_per_second = None  # for each connection
        self._server = _Server(("127.0.0.1", 0), _Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.hub = self
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def downloads(self):
        return [path for route, path, _ in self.requests if route == "resolve"]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # a client may hang up at any time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.hub = self.server.hub
        for route, pattern in ROUTES.items():
            if match := re.fullmatch(pattern, unquote(urlsplit(self.path).path)):
                self.hub.requests.append((route, match[2], self.headers["Range"]))
                if match[1] in self.hub.repositories:
                    return getattr(self, route)(*match.groups())
        return self.answer(404)

    def revision(self, name, revision):
        commit = revision if re.fullmatch("[0-9a-f]{40}", revision) else HEAD
        self.answer(200, json.dumps({"id": name, "sha": commit}).encode())

    def tree(self, name, _):
        address = urlsplit(self.path)
        start = int(parse_qs(address.query).get("cursor", [0])[0])
        stop = start + self.hub.page_size
        nodes = [_node(*file) for file in self.hub.repositories[name].items()]
        host = self.hub.link_host or self.hub.url
        link = f'<{host}{address.path}?recursive=true&cursor={stop}>; rel="next"'
        headers = {"Link": link} if stop < len(nodes) else {}
        self.answer(200, json.dumps(nodes[start:stop]).encode(), headers)

    def resolve(self, name, path):
        token = self.hub.tokens.get(name)
        if token and self.headers["Authorization"] != f"Bearer {token}":
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        if path not in self.hub.repositories[name]:
            return self.answer(404)
        if self.hub.cdn and path.endswith(LFS):
            return self.answer(302, headers={"Location": f"{self.hub.cdn}{self.path}?Signature=s3"})
        self.hub.before_download(path)
        fault = self.hub.faults.pop(0) if self.hub.faults else None
        if isinstance(fault, int):
            return self.answer(fault, headers={"Retry-After": "0"})
        data = self.hub.swapped.get(path, self.hub.repositories[name][path])
        headers, start = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"'}, 0
        if self.headers["Range"] and self.headers["If-Range"] in (None, headers["ETag"]):
            start = int(re.search(r"\d+", self.headers["Range"])[0])
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return self.answer(206 if start else 200, data[start:], headers, fault and fault[1])

    def answer(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        sent = body[:cut]
        step = self.hub.bytes_per_second // 20 if self.hub.bytes_per_second else len(sent) + 1
        for start in range(0, len(sent), step):
            self.wfile.write(sent[start : start + step])
            if self.hub.bytes_per_second:
                time.sleep(1 / 20)

    def log_message(self, *_):
        pass


def _node(path, data):
    git_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    node = {"type": "file", "path": path, "size": len(data), "oid": git_id}
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 131}
    return node | {"lfs": lfs, "oid": "0" * 40} if path.endswith(LFS) else node
