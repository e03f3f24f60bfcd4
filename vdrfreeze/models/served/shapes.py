"""The shapes of the requests that servers take, and where the replies have their numbers."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Input = str | bytes  # a text, or a PNG image
Role = Literal["query", "page"]


class Asked(NamedTuple):
    """All of a request but its inputs."""

    model: str
    role: Role
    dimensions: int | None = None
    query: str | None = None  # with which the inputs are to be paired


class Route(NamedTuple):
    """One kind of request. A path that starts with / does not lie below the address's /v1."""

    path: str
    body: Callable[[Asked, Sequence[Input]], dict[str, Any]]  # a None in it is left out
    values: str = "data[].embedding"  # in JMESPath
    indexes: str | None = "data[].index"  # None: the values are in the inputs' order
    inputs: int = 32  # the most in one request
    tokens: int = 100_000  # likewise, by our estimate
    input_tokens: int | None = None  # past this the server cuts a text, and cannot be told not to


class Shape(NamedTuple):
    """How one vendor or server is called. Each route is for a use and what the model reads."""

    # By layout: alone for text, with "pixels" for images, and with "multimodal" where a model that
    # can read images takes its text on another route
    routes: Mapping[str, Route]
    url: str | None = None
    key_env: str | None = None  # which is sent to that address alone
    header: tuple[str, str] = ("Authorization", "Bearer {}")
    takes_images: str = "(?!)"  # finds the names of the models that read pixels by default
    has_roles: bool = True  # the server adds any prefixes


def data_uri(image: Input) -> str:
    """Return an image as a data: address."""
    return f"data:image/png;base64,{_base64(image)}"


def image_part(image: Input) -> dict[str, Any]:
    """Return an image as a part of a chat's message."""
    return {"type": "image_url", "image_url": {"url": data_uri(image)}}


def _base64(image: Input) -> str:
    return b64encode(image).decode() if isinstance(image, bytes) else image


def _openai(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    given: dict[str, Any] = {"input": inputs}
    if isinstance(inputs[0], bytes):  # as vLLM extends it, with one image a request
        given = {"messages": [{"role": "user", "content": [image_part(inputs[0])]}]}
    return {
        "model": asked.model,
        "encoding_format": "float",
        "dimensions": asked.dimensions,
    } | given


def _pooling(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    return _openai(asked, inputs) | {"task": "token_embed"}


def _tei(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    return {"inputs": inputs, "truncate": False, "dimensions": asked.dimensions}


def _cohere(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    is_text = isinstance(inputs[0], str)
    return {
        "model": asked.model,
        "input_type": "search_query" if asked.role == "query" else "search_document",
        "texts": inputs if is_text else None,
        "inputs": None if is_text else [{"content": [image_part(one)]} for one in inputs],
        "embedding_types": ["float"],
        "output_dimension": asked.dimensions,
        "truncate": "NONE",
    }


def _voyage(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    return {
        "model": asked.model,
        "input": inputs,
        "input_type": "query" if asked.role == "query" else "document",
        "truncation": False,
        "output_dimension": asked.dimensions,
        "encoding_format": "base64",
    }


def _voyage_multimodal(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    parts = (
        {"type": "text", "text": one}
        if isinstance(one, str)
        else {"type": "image_base64", "image_base64": data_uri(one)}
        for one in inputs
    )
    return _voyage(asked, inputs) | {"input": None, "inputs": [{"content": [one]} for one in parts]}


def _jina(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    return {
        "model": asked.model,
        "task": "retrieval.query" if asked.role == "query" else "retrieval.passage",
        "input": [{"text" if isinstance(one, str) else "image": _base64(one)} for one in inputs],
        "truncate": False,
        "dimensions": asked.dimensions,
    }


def _jina_multi(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    return _jina(asked, inputs) | {"return_multivector": True}


def _gemini(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    common: dict[str, Any] = {"model": f"models/{asked.model}"}
    if not re.search(SHAPES["gemini"].takes_images, asked.model):  # the later ones take prefixes
        common["taskType"] = "RETRIEVAL_QUERY" if asked.role == "query" else "RETRIEVAL_DOCUMENT"
    if asked.dimensions:
        common["outputDimensionality"] = asked.dimensions
    parts = (
        {"text": one}
        if isinstance(one, str)
        else {"inlineData": {"mimeType": "image/png", "data": _base64(one)}}
        for one in inputs
    )
    return {"requests": [common | {"content": {"parts": [one], "role": "user"}} for one in parts]}


def _rerank(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    documents = [one if isinstance(one, str) else {"content": [image_part(one)]} for one in inputs]
    return {"model": asked.model, "query": asked.query, "documents": documents}


def _voyage_rerank(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    return _rerank(asked, inputs) | {"truncation": False}


def _jina_rerank(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    documents = [one if isinstance(one, str) else {"image": _base64(one)} for one in inputs]
    return _rerank(asked, ()) | {"documents": documents}


def _tei_rerank(asked: Asked, inputs: Sequence[Input]) -> dict[str, Any]:
    return {"query": asked.query, "texts": inputs, "truncate": False, "raw_scores": True}


RERANK = Route("rerank", _rerank, "results[].relevance_score", "results[].index", inputs=100)
POOLING = Route("/pooling", _pooling, "data[].data")
COHERE = Route("embed", _cohere, "embeddings.float", None, inputs=96)
VOYAGE_MULTIMODAL = Route("multimodalembeddings", _voyage_multimodal)
JINA_MULTI = Route("embeddings", _jina_multi, "data[].embeddings")
GEMINI = Route("models/{model}:batchEmbedContents", _gemini, "embeddings[].values", None, 100)

SHAPES = {
    "openai": Shape(
        {
            "single-vector": Route("embeddings", _openai, inputs=64),
            "single-vector pixels": Route("embeddings", _openai, inputs=1),
            # llama.cpp, under --pooling none
            "multi-vector": Route("/embeddings", _openai, "[*].embedding", "[*].index"),
            "cross-encoder": RERANK,
        },
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        has_roles=False,
    ),
    "vllm": Shape(
        {
            "single-vector": Route("/v1/embeddings", _openai),
            "single-vector pixels": Route("/v1/embeddings", _openai, inputs=1),
            "multi-vector": POOLING,
            "multi-vector pixels": POOLING._replace(inputs=1),
            "cross-encoder": RERANK._replace(path="/v1/rerank"),
            "cross-encoder pixels": RERANK._replace(path="/v1/rerank", inputs=8),
        },
        has_roles=False,
    ),
    "tei": Shape(
        {
            "single-vector": Route("/embed", _tei, "@", None),
            "cross-encoder": Route("/rerank", _tei_rerank, "[].score", "[].index"),
        },
        has_roles=False,
    ),
    "cohere": Shape(
        {
            "single-vector": COHERE,
            "single-vector pixels": COHERE._replace(inputs=8),
            "cross-encoder": RERANK._replace(input_tokens=4096),
        },
        "https://api.cohere.com/v2",
        "CO_API_KEY",
        takes_images=r"^embed-v([4-9]|\d\d)",
    ),
    "voyage": Shape(
        {
            "single-vector": Route("embeddings", _voyage, inputs=128),
            "single-vector multimodal": VOYAGE_MULTIMODAL,
            "single-vector pixels": VOYAGE_MULTIMODAL._replace(inputs=8),
            "cross-encoder": Route("rerank", _voyage_rerank, "data[].relevance_score", inputs=100),
        },
        "https://api.voyageai.com/v1",
        "VOYAGE_API_KEY",
        takes_images="multimodal",
    ),
    "jina": Shape(
        {
            "single-vector": Route("embeddings", _jina),
            "single-vector pixels": Route("embeddings", _jina, inputs=8),
            "multi-vector": JINA_MULTI,
            "multi-vector pixels": JINA_MULTI._replace(inputs=8),
            "cross-encoder": RERANK._replace(body=_jina_rerank),
            "cross-encoder pixels": RERANK._replace(body=_jina_rerank, inputs=8),
        },
        "https://api.jina.ai/v1",
        "JINA_API_KEY",
        takes_images=r"embeddings-v4|clip|reranker-m0",
    ),
    "gemini": Shape(
        {
            "single-vector": GEMINI._replace(input_tokens=2048),
            "single-vector pixels": GEMINI._replace(inputs=6),
        },
        "https://generativelanguage.googleapis.com/v1",
        "GEMINI_API_KEY",
        ("x-goog-api-key", "{}"),
        takes_images=r"embedding-[2-9]",
    ),
}
GEMINI_PREFIXES = ("task: search result | query: ", "title: none | text: ")
