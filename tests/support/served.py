"""A server on loopback that speaks every vendor's shape, and that a test can make unreliable.

Its model is the toy one, so `texts.cosine` and `toy.score` say what it must rank.
"""

import base64
import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import numpy as np
from PIL import Image

from support import toy

SHAPES = {  # a model of each shape, and where its base lies
    "openai:toy": "/v1",
    "vllm:toy": "/v1",
    "tei:toy": "",
    "cohere:toy": "/v2",
    "voyage:toy": "/v1",
    "jina:toy": "/v1",
    "gemini:toy": "/v1",
}


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict
    at: float


class Refusal(Exception):
    """Raise it with a status, a body and any headers, to have the server answer so."""


def vector(given):
    if isinstance(given, str):
        return sum(
            toy.TABLE[max(0, toy.ALPHABET.index(c) if c in toy.ALPHABET else 0)] for c in given
        )
    squares = np.asarray(given.convert("RGB").resize((2, 2), Image.Resampling.BOX))
    return squares.transpose(2, 0, 1).ravel() / 127.5 - 1


def content(part):
    """Return the text or the image in any vendor's wrapping of one input."""
    match part:
        case str():
            return part
        case {"content": {"parts": [one]}} | {"content": [one]}:
            return content(one)
        case {"text": text}:
            return text
        case (
            {"image_url": {"url": data}}
            | {"image_base64": data}
            | {"image": data}
            | {"inlineData": {"data": data}}
            | {"inline_data": {"data": data}}
        ):
            packed = data.rpartition(",")[2].replace("-", "+").replace("_", "/")
            return Image.open(io.BytesIO(base64.b64decode(packed)))
    raise Refusal(400, {"error": {"message": f"no such input: {part}"}})


def inputs(body):
    keys = ("input", "inputs", "texts", "documents", "messages", "requests")
    return [content(part) for key in keys for part in body.get(key) or ()]


class Served:
    def __init__(self):
        self.requests = []
        self.vector = vector
        self.before = lambda request: None  # may sleep, or raise Refusal or ConnectionError
        self.after = lambda request, reply: reply
        self.routes = {}  # path -> a function from the request to the reply
        self.is_multi = False  # as a vLLM server of a ColPali-type model
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.served = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def flags(self, model="openai:toy", flag="--encoder", **settings):
        settings = {"url": self.url + SHAPES[model.split(":")[0] + ":toy"]} | settings
        target = "rerank:" if flag == "--rerank" else ""
        return [flag, model, *(f"--set={target}{key}={value}" for key, value in settings.items())]

    def sent(self, words):
        """Count the inputs that have held these words."""
        given = (one for request in self.requests for one in inputs(request.body))
        return sum(isinstance(one, str) and words in one for one in given)

    def answer(self, request):
        self.requests.append(request)
        self.before(request)
        return self.after(request, self.routes.get(request.path, self._by_shape)(request))

    def _by_shape(self, request):
        path, body = request.path, request.body
        if path.endswith("rerank"):
            return self._reranked(body)
        is_many = self.is_multi or body.get("return_multivector")
        width = body.get("dimensions") or body.get("output_dimension")
        width = width or body.get("requests", [{}])[0].get("outputDimensionality")
        vectors = [self._output(one, is_many)[..., :width] for one in inputs(body)]
        lists = [one.tolist() for one in vectors]
        if path == "/embed":
            return lists
        if path == "/v2/embed":
            return {"id": "1", "embeddings": {"float": lists}}
        if path.endswith(":batchEmbedContents"):
            return {"embeddings": [{"values": one} for one in lists]}
        if "base64" in (body.get("encoding_format"), body.get("output_encoding")):
            lists = [base64.b64encode(one.astype("<f4").tobytes()).decode() for one in vectors]
        key = "data" if path == "/pooling" else "embedding"
        key = "embeddings" if body.get("return_multivector") else key
        usage = dict.fromkeys(["total_tokens", "prompt_tokens", "text_tokens"], 10 * len(lists))
        data = [{"index": n, key: one} for n, one in enumerate(lists)]
        return {"data": data, "usage": usage | {"image_pixels": 0, "video_pixels": 0}}

    def _output(self, given, is_many):
        if not is_many:
            return self.vector(given)
        return np.array(
            [
                self.vector(one)
                for one in (given.split() if isinstance(given, str) else [given, given.rotate(180)])
            ]
        )

    def _reranked(self, body):
        asked = self.vector(body["query"])
        pages = map(self.vector, inputs(body))
        scores = [float(asked @ p / np.linalg.norm(asked) / np.linalg.norm(p)) for p in pages]
        order = sorted(range(len(scores)), key=lambda n: -scores[n])
        if "texts" in body:
            return [{"index": n, "score": scores[n]} for n in order]
        results = [{"index": n, "relevance_score": scores[n]} for n in order]
        return {
            "data" if "truncation" in body else "results": results,
            "usage": {"total_tokens": 7 * len(scores)},
        }


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass  # a client that has timed out


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self._answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def do_GET(self):
        self._answer({key: value for key, (value,) in parse_qs(urlsplit(self.path).query).items()})

    def _answer(self, body):
        headers = {key.lower(): value for key, value in self.headers.items()}
        request = Request(urlsplit(self.path).path, headers, body, time.monotonic())
        try:
            status, reply, more = 200, self.server.served.answer(request), {}
        except Refusal as refusal:
            status, reply, more = (*refusal.args, {})[:3]
        except ConnectionError:
            self.close_connection = True
            return
        data = json.dumps(reply).encode()
        self.send_response(status)
        for key, value in (
            {"Content-Length": len(data), "Content-Type": "application/json"} | more
        ).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
