"""A served model that drafts questions, judges pages, or answers. Each reply is cached."""

import io
import re
import threading
import wave
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import jmespath
import msgspec
import numpy as np
from PIL import Image, ImageOps

from vdrfreeze import canonical, private
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Record, convert
from vdrfreeze.formats.ranking import MODEL
from vdrfreeze.formats.settings import Changes
from vdrfreeze.models import checking
from vdrfreeze.models.forecast import Traffic
from vdrfreeze.models.served.model import as_png
from vdrfreeze.models.served.server import Connection, Server, is_served, tokens_in
from vdrfreeze.models.served.shapes import image_part
from vdrfreeze.workspace.sources.calls import Rejected, TooLong
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

SHAPE_PATHS = {"openai": "chat/completions", "vllm": "/v1/chat/completions"}
ABOUT_THE_INPUT = re.compile(r"content[_ ](filter|policy|management)|safety|invalid_prompt", re.I)
THOUGHT = re.compile(r"^.*</think>", re.DOTALL)
IMAGE_SIDE = 2048  # pixels

Parsed = TypeVar("Parsed", bound=msgspec.Struct)
Modality = Literal["image", "audio"]


class Media(NamedTuple):
    """An image or a sound, which is loaded only if it has to be sent."""

    modality: Modality
    key: str  # which covers its content
    part: Callable[[], dict[str, Any]]

    @classmethod
    def image(cls, key: str, load: Callable[[], Image.Image]) -> "Media":
        """Return an image. A larger one is shrunk to IMAGE_SIDE."""

        def part() -> dict[str, Any]:
            image = load()
            if max(image.size) > IMAGE_SIDE:
                image = ImageOps.contain(image, (IMAGE_SIDE, IMAGE_SIDE), Image.Resampling.LANCZOS)
            return image_part(as_png(image))

        return cls("image", key, part)

    @classmethod
    def sound(cls, key: str, extension: str, load: Callable[[], bytes]) -> "Media":
        """Return a file of sound."""

        def part() -> dict[str, Any]:
            sound = {"data": b64encode(load()).decode(), "format": extension}
            return {"type": "input_audio", "input_audio": sound}

        return cls("audio", key, part)


class ChatPrompt(NamedTuple):
    """One request. Whatever is the user's is in `parts`, and never in our `instruction`."""

    instruction: str
    parts: Sequence[str | Media]
    max_tokens: int
    form: type[msgspec.Struct] | None = None  # of the JSON to reply with


class Said(Record, frozen=True):
    """A reply."""

    text: str
    fault: Literal["cut off", "refused"] | None = None
    tokens: int = 0  # of the prompt, as the server counted them

    def parsed(self, form: type[Parsed]) -> Parsed | None:
        """Return the reply's JSON, if the reply is whole and has just this form."""
        inner = THOUGHT.sub("", self.text).strip().removeprefix("```json").strip("`")
        with suppress(msgspec.DecodeError, RecursionError):
            return None if self.fault else msgspec.json.decode(inner, type=form)
        return None


class ChatSettings(Connection, frozen=True):
    """What --set can change."""

    reads: Literal["pixels", "text"] | None = None
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=10**6)] | None = None  # None: each prompt's


class Chat:
    """Asks the model `name`, at a temperature of 0 where the server allows it."""

    def __init__(self, ws: Workspace, name: str, changes: Changes) -> None:
        if name.partition(":")[0] not in SHAPE_PATHS or not is_served(name):
            raise BadInput(
                f"{name} is not a served model that can write",
                "Give openai:NAME or vllm:NAME. For another vendor or for llama.cpp, give "
                "openai:NAME with --set url= and its address for OpenAI's clients.",
            )
        advice = f"Its settings are {', '.join(ChatSettings.__struct_fields__)}."
        self.settings = convert(dict(changes), ChatSettings, name, advice)
        self._ws = ws
        self.server = Server(ws.as_typed(), name, self.settings)
        self.name = private.scrub(name)
        self._keys = CacheKeys("chat reply", name)
        self._sent: set[bytes] = set()
        self._refusals_key = self._keys.key(self.server.url)
        stored = ws.store.cache.get_one(self._refusals_key, frozenset[str])
        self._unsupported = stored or frozenset()

    def refuses(self, key: str) -> bool:
        """Say whether the server has refused this key of a request."""
        return key in self._unsupported

    @property
    def by(self) -> str:
        """What its labels are signed with."""
        return MODEL + self.name

    def ask(self, title: str, prompts: Sequence[ChatPrompt]) -> list[Said]:
        """Return the reply to each prompt, sending only those that have had none of any use."""
        cache = self._ws.store.cache
        keys = list(map(self._key, prompts))
        known = self._known(dict(zip(keys, prompts, strict=True)))
        missing = {key: one for key, one in zip(keys, prompts, strict=True) if key not in known}
        saving = threading.Lock()
        with self._ws.stage(title, len(missing), "request") as advance:

            def send(key: bytes) -> None:
                known[key] = self._send(missing[key])
                with saving:
                    cache.put({key: known[key]})
                    self._sent.add(key)
                    advance(1)

            if missing:
                self.server.caller.each(send, list(missing), self.settings.in_flight)
        return [known[key] for key in keys]

    def traffic(self, prompts: Sequence[ChatPrompt]) -> Traffic:
        """Say what `ask` would send."""
        by_key = {self._key(prompt): prompt for prompt in prompts}
        known = self._known(by_key)
        missing = [prompt for key, prompt in by_key.items() if key not in known]
        parts = [part for prompt in missing for part in (prompt.instruction, *prompt.parts)]
        tokens = sum(tokens_in(part) for part in parts if isinstance(part, str))
        return Traffic(
            self.server.host, len(missing), tokens, sum(isinstance(one, Media) for one in parts)
        )

    def cannot_take(self, modality: Modality) -> str | None:
        """Say why the server takes no such input, if it does not. None of the user's is sent.

        It ignores the input if that changes neither its reply nor its count of tokens.
        """
        key = self._keys.key(self.server.url, modality)
        if self._ws.is_dry or self._ws.store.cache.get_one(key, bool):
            return None
        words = "Describe this in two words."
        probe = ChatPrompt("Be brief.", [words], 8)
        replies = {self._send(probe)}  # any other fault shows here
        try:
            replies.update(
                self._send(probe._replace(parts=[one, words])) for one in _probes(modality)
            )
        except Rejected as error:
            if error.status not in (400, 415, 422, 500, 501):
                raise
            return f"{self.name} takes no {modality}: {error.problem}"
        if (
            len(replies) == 1
            and replies.pop().tokens < self._send(probe._replace(parts=[words] * 9)).tokens
        ):
            return f"{self.name} ignores {modality} input"
        self._ws.store.cache.put({key: True})
        return None

    def _known(self, prompts: Mapping[bytes, ChatPrompt]) -> dict[bytes, Said]:
        """Return the cached replies, but for an earlier run's malformed ones.

        The server may have been mended since, or may have another model under the same name.
        """
        return {
            key: said
            for key, said in self._ws.store.cache.get(prompts, Said).items()
            if key in self._sent
            or said.fault
            or not (form := prompts[key].form)
            or said.parsed(form)
        }

    def _key(self, prompt: ChatPrompt) -> bytes:
        parts = [part if isinstance(part, str) else [part.key] for part in prompt.parts]
        return self._keys.key(digest_of(prompt), canonical.digest(parts), self._limit(prompt))

    def _limit(self, prompt: ChatPrompt) -> int:
        return self.settings.max_tokens or prompt.max_tokens

    def _send(self, prompt: ChatPrompt) -> Said:
        """Send a prompt, and again without any key that the server says it does not support."""
        parts = [
            {"type": "text", "text": p} if isinstance(p, str) else p.part() for p in prompt.parts
        ]
        body: dict[str, Any] = {
            "model": self.server.model,
            "messages": [
                {"role": "system", "content": prompt.instruction},
                {"role": "user", "content": parts},
            ],
            "temperature": 0,
            "max_tokens": self._limit(prompt),
        }
        if prompt.form:
            schema = {"name": "reply", "strict": True, "schema": _schema(prompt.form)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        while True:
            sent = {key: value for key, value in body.items() if not self.refuses(key)}
            if "max_tokens" not in sent:
                sent["max_completion_tokens"] = body["max_tokens"]
            try:
                return self._said(
                    self.server.caller.call(
                        self.server.address(SHAPE_PATHS[self.server.shape_name]), sent
                    )[0]
                )
            except Rejected as error:
                optional = sent.keys() & {"max_tokens", "temperature", "response_format"}
                named = {key for key in optional if key in error.problem}
                if error.status == 400 and named and "support" in error.problem:
                    self._unsupported |= named
                    self._ws.store.cache.put({self._refusals_key: self._unsupported})
                elif isinstance(error, TooLong) or ABOUT_THE_INPUT.search(error.problem):
                    return Said(error.problem, "refused")
                else:
                    raise

    def _said(self, reply: object) -> Said:
        match reply:
            case {"choices": [{"message": dict(message)} as choice, *_]}:
                text = str(message.get("content") or message.get("refusal") or "")
                tokens = jmespath.search("usage.prompt_tokens", reply)
                ending = choice.get("finish_reason")
                is_refused = message.get("refusal") or ending == "content_filter"
                return Said(
                    text.encode(errors="replace").decode(),
                    "refused" if is_refused else "cut off" if ending == "length" else None,
                    tokens if isinstance(tokens, int) else 0,
                )
        raise Unavailable(f"{self.name} did not reply as a chat does", "Check the address.")


def digest_of(*prompts: ChatPrompt) -> str:
    """Return the hash by which our words in these prompts are recorded."""
    words = [[one.instruction, one.form and _schema(one.form)] for one in prompts]
    return f"sha256:{canonical.digest(words)}"


def faults(replies: Sequence[Said]) -> str:
    """Say why replies could not be used, and what may help."""
    kinds = Counter(one.fault or "malformed" for one in replies)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    advice = " A larger --set max_tokens= may help." * ("cut off" in kinds)
    return f"{counts}, such as {replies[0].text[:200]!r}.{advice}"


@cache
def _schema(form: type[msgspec.Struct]) -> dict[str, Any]:
    schema: dict[str, Any] = msgspec.json.schema(form)["$defs"][form.__name__]
    for field in schema["properties"].values():
        field.setdefault("type", "string")
    return {key: schema[key] for key in ("type", "properties", "required")} | {
        "additionalProperties": False
    }


def _probes(modality: Modality) -> Iterator[Media]:
    if modality == "image":
        yield from (Media.image("", image.copy) for image in checking.probe_pages("pixels"))
        return
    for pitch in (8, 40):
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, 16000, 0, "NONE", ""))
            sound.writeframes((9000 * np.sin(np.arange(16000) / pitch)).astype("<i2").tobytes())
        yield Media.sound("", "wav", file.getvalue)
