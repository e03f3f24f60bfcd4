"""Runs one model for vdrfreeze, in any Python that has the model's library.

This script imports nothing of vdrfreeze. It answers requests from its standard input until that
ends. A request and a reply are each one line of JSON, and then as many bytes as its "bytes" says:
RGB pixels on the way in, and little-endian float32 on the way out. A request's "call" names a
method of `Worker`. The directory given to `load` holds each repository's files under its name.

Two batches may be under way, so that one is prepared while the network runs the other. The
library's own code still runs for one at a time, and so does the network.
"""

# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import functools
import gc
import inspect
import io
import json
import logging
import os
import re
import socket
import sys
import threading
import traceback
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

ST_CLASSES = {
    "multi-vector": "MultiVectorEncoder",
    "single-vector": "SentenceTransformer",
    "cross-encoder": "CrossEncoder",
}
PROMPT_NAMES = {"queries.prefix": "query", "pages.prefix": "document"}
# MTEB takes prompts from a task. These, for a benchmark that it lacks, ask for "a screenshot" and
# for "passages" that answer.
MTEB_TASKS = {"pixels": "Vidore3HrRetrieval", "text": "MSMARCO"}
LIBRARY = threading.Lock()  # held by whichever thread runs the library's code
NETWORK = threading.Lock()
THREAD = threading.local()
NOT_ARGUMENTS = re.compile("^(self|model|model_name|kwargs)$|device|revision|remote_code|path|dir")
ADAPTER_FILE = "adapter_model.safetensors"
FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)


class LoadedModel:
    """A loaded model, whose settings can be read and changed wherever its library keeps them."""

    def __init__(self, network: Any, processor: Any, reads: str) -> None:
        self.network = network  # a torch module, which may be a sentence-transformers model
        self.processor = processor
        self.reads = reads
        self.last_tokens: Any = None
        tokenizer = getattr(processor, "tokenizer", processor)
        self.tokenizer: Any = tokenizer if hasattr(tokenizer, "tokenize") else None
        self.overheads: dict[bool, int] = {}  # by whether the input is a pair
        self._images: Any = getattr(processor, "image_processor", None)
        self._transformer = next((m for m in network.modules() if hasattr(m, "query_length")), None)
        if hasattr(network, "forward"):
            network.forward = _beside_the_library(network.forward)
        tables = [m for m in network.modules() if hasattr(m, "num_embeddings")]
        if tables:  # the largest is the vocabulary's
            vocabulary = max(tables, key=lambda table: table.num_embeddings)
            vocabulary.register_forward_pre_hook(self._note_tokens)

    def encode(self, inputs: list[Any], side: str) -> list[tuple[Any, Any]]:
        """Return the vectors of each "query" or "document", with their positions or None."""
        raise NotImplementedError

    def score(self, pairs: list[tuple[str, Any]]) -> Any:
        """Return the logit of each query with its page, which no activation flattens."""
        import torch

        return self.network.predict(pairs, batch_size=len(pairs), activation_fn=torch.nn.Identity())

    def use_task(self, name: str) -> None:
        """Take the prompts of one of MTEB's tasks from now on, if the model takes any."""

    def similarity(self) -> str:
        """Name the function by which the library compares this model's vectors."""
        name = getattr(self.network, "similarity_fn_name", None) or "cosine"
        return str(getattr(name, "value", name)).lower()

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """Return the span of each token of a text, or of its word if the tokenizer cannot tell."""
        if getattr(self.tokenizer, "is_fast", False):
            options = {"add_special_tokens": False, "truncation": False, "verbose": False}
            encoding = self.tokenizer(text, return_offsets_mapping=True, **options)
            return list(encoding["offset_mapping"])
        words = re.finditer(r"\s?\S{1,16}", text)
        return [word.span() for word in words for _ in self.tokenizer.tokenize(word[0])]

    def overhead(self, is_pair: bool) -> int:
        """Return the number of markers and tokens of prompts that come with a page, or a pair."""
        if is_pair not in self.overheads:
            self.last_tokens = None
            if is_pair:
                self.score([("a", "a")])
            else:
                self.encode(["a"], "document")
            tokens = [] if self.last_tokens is None else self.last_tokens.flatten().tolist()
            if len(tokens) >= self.settings()["pages.most_tokens"]:  # it pads to its limit
                tokens = [token for token in tokens if token != self.tokenizer.pad_token_id]
            own = len(self.offsets("a")) * (2 if is_pair else 1)
            markers = self.tokenizer.num_special_tokens_to_add(is_pair)
            self.overheads[is_pair] = max(markers, len(tokens) - own)
        return self.overheads[is_pair]

    def prompt(self) -> str | None:
        """Spell out the tokens that the network last took in. A run of one token is shortened."""
        tokenizer = getattr(self.processor, "tokenizer", self.processor)
        if self.last_tokens is None or not hasattr(tokenizer, "decode"):
            return None
        text = tokenizer.decode(self.last_tokens.flatten().tolist())
        return re.sub(r"(<[^<>]+>|\[[A-Z]+\])( ?\1)+", r"\1...", text)

    def settings(self) -> dict[str, Any]:
        """Return the settings that are in effect, by the names that --set gives them."""
        is_causal = any(getattr(m.config, "is_causal", True) for m in self._causal_layers())
        found: dict[str, Any] = {
            "reads": self.reads,
            "dtype": str(next(self.network.parameters()).dtype).removeprefix("torch."),
            "attention": "causal" if is_causal else "bidirectional",
        }
        if self.reads == "text":
            limit = getattr(self._transformer, "document_length", None)
            limit = limit or getattr(self.network, "max_seq_length", None)
            found["pages.most_tokens"] = limit if limit and limit < 2**31 else None
        elif self._pixels_per_token():
            most_pixels = self._images.size["longest_edge"]
            found["pages.most_tokens"] = most_pixels // self._pixels_per_token()
        elif hasattr(self._images, "max_image_size"):
            found["pages.long_side"] = self._images.size["longest_edge"]
        return found

    def change(self, name: str, value: Any) -> None:
        """Change a setting if this model has it. The caller reads `settings` to see if it did."""
        if name == "attention" and value == "bidirectional":
            for layer in self._causal_layers():
                layer.is_causal = False
                layer.config.is_causal = False
        elif name == "pages.long_side" and hasattr(self._images, "max_image_size"):
            self._images.size["longest_edge"] = value
        elif name == "pages.most_tokens":
            self._change_budget(value)

    def attention_kernel(self) -> str | None:
        """Name the code that computes attention, such as sdpa. It depends on what is installed."""
        configs = (getattr(module, "config", None) for module in self.network.modules())
        return next(filter(None, (getattr(c, "_attn_implementation", None) for c in configs)), None)

    def _change_budget(self, tokens: int) -> None:
        if self.reads == "pixels" and self._pixels_per_token():
            pixels = tokens * self._pixels_per_token()
            self._images.size["longest_edge"] = pixels
            self._images.size["shortest_edge"] = min(pixels, self._images.size["shortest_edge"])
            if getattr(self._images, "max_pixels", None):  # where transformers 4 keeps it
                self._images.max_pixels = pixels
        elif self.reads == "text" and hasattr(self.network, "predict"):
            self.network.max_seq_length = tokens
        elif self.reads == "text" and self._transformer is not None:
            self._transformer.document_length = tokens

    def _causal_layers(self) -> list[Any]:
        modules = self.network.modules()
        return [m for m in modules if getattr(m, "is_causal", False) and hasattr(m, "config")]

    def _pixels_per_token(self) -> int:
        """Return the area of a token for Qwen's kind of processor, and 0 for any other."""
        merged = getattr(self._images, "merge_size", 0)
        return int(merged and (merged * self._images.patch_size) ** 2)

    def _note_tokens(self, _: Any, arguments: tuple[Any, ...]) -> None:
        if arguments and self.last_tokens is None:
            self.last_tokens = arguments[0]


class SentenceTransformersModel(LoadedModel):
    """A bi-encoder or a cross-encoder, loaded by sentence-transformers."""

    def __init__(self, folder: str, settings: dict[str, Any], device: str) -> None:
        import sentence_transformers

        self._layout = settings["layout"]
        network = getattr(sentence_transformers, ST_CLASSES[self._layout])(
            folder,
            device=device,
            local_files_only=True,
            trust_remote_code=settings.get("remote_code", False),
            model_kwargs={"dtype": settings["dtype"]} if "dtype" in settings else None,
        )
        reads = settings.get("reads") or ("pixels" if network.supports("image") else "text")
        super().__init__(network, getattr(network[0], "processor", None), reads)
        self._has_template = network.supports("message")
        self._processor_prefixes = not self._has_template and hasattr(
            self.processor, "query_prefix"
        )
        self._template_prefix = ""

    def settings(self) -> dict[str, Any]:
        found = super().settings()
        if self._layout == "cross-encoder":
            return found
        prompts = self.network.prompts
        if self._processor_prefixes:
            found["queries.prefix"] = self.processor.query_prefix
        else:
            found["queries.prefix"] = prompts.get("query") or self._template_prefix
        if self.reads == "text" or self._has_template:
            found["pages.prefix"] = prompts.get("document") or ""
        return found

    def change(self, name: str, value: Any) -> None:
        if name == "queries.prefix" and self._processor_prefixes:
            self.processor.query_prefix = value
        elif name == "queries.prefix" and self._template_adds(value):
            self._template_prefix = value
        elif name in PROMPT_NAMES:
            self.network.prompts[PROMPT_NAMES[name]] = value
        else:
            super().change(name, value)

    def encode(self, inputs: list[Any], side: str) -> list[tuple[Any, Any]]:
        encode = getattr(self.network, f"encode_{side}")
        if self._layout == "single-vector":
            return [(vector, None) for vector in encode(inputs, batch_size=len(inputs))]
        outputs = []
        items = encode(inputs, batch_size=len(inputs), output_value=None)
        for given, item in zip(inputs, items, strict=True):
            kept = _numbers(item["attention_mask"]) > 0
            positions = None if isinstance(given, str) else self._positions(item, given.size)
            vectors = _numbers(item["token_embeddings"])[kept]
            outputs.append((vectors, None if positions is None else positions[kept]))
        return outputs

    def _template_adds(self, prefix: str) -> bool:
        """Say whether the chat template puts this prefix before a query already."""
        if not self._has_template or self.settings().get("queries.prefix") != "":
            return False
        self.last_tokens = None
        self.encode(["which"], "query")
        return f"{prefix}which" in (self.prompt() or "")

    def _positions(self, item: dict[str, Any], size: tuple[int, int]) -> Any:
        """Return the centre of each token's patch, or None if the tokens are not patches."""
        import numpy as np
        from sentence_transformers.multi_vector_encoder.interpretability import get_n_patches

        is_pooled = any("Pooling" in type(module).__name__ for module in self.network)
        if is_pooled or "input_ids" not in item or not hasattr(self.processor, "image_token"):
            return None
        tokens = self.processor.tokenizer.convert_ids_to_tokens(item["input_ids"].tolist())
        try:
            centres = _grid(*get_n_patches(self.network, size)).reshape(-1, 2)
        except NotImplementedError:  # the library leaves tiles to its caller
            centres = _tiles("".join(tokens), self.processor.image_seq_len)
        except ValueError:
            return None
        is_patch = np.array(tokens) == str(self.processor.image_token)
        if is_patch.sum() != len(centres) or len(tokens) != len(item["token_embeddings"]):
            return None
        positions = np.full((len(tokens), 2), np.nan)
        positions[is_patch] = centres
        return positions


class MtebModel(LoadedModel):
    """A model, loaded by MTEB's wrapper for it."""

    def __init__(self, settings: dict[str, Any], device: str) -> None:
        import mteb
        import torch

        meta = mteb.get_model_meta(settings["wrapper"])
        _link_into_hub_cache(meta.revision)
        try:
            meta._check_requirements()
        except ImportError as error:  # it asks for more than many wrappers use
            warnings.warn(str(error).splitlines()[0], stacklevel=1)
        arguments = settings.get("arguments", {})
        known = [
            n for n in inspect.signature(meta.loader).parameters if not NOT_ARGUMENTS.search(n)
        ]
        if unknown := sorted(set(arguments) - set(known)):
            raise ValueError(
                f"its wrapper has no argument {unknown[0]}, but {', '.join(known) or 'none'}"
            )
        self._wrapper = meta.loader(
            meta.name, revision=meta.revision, **meta.loader_kwargs | arguments | {"device": device}
        )
        self._wrapper.mteb_model_meta = meta
        parts = vars(self._wrapper)
        network = next((p for p in parts.values() if isinstance(p, torch.nn.Module)), None)
        if network is None:
            raise ValueError(f"MTEB does not run {meta.name} as a PyTorch model of its own")
        processor = parts.get("processor") or parts.get("tokenizer")
        reads = settings.get("reads") or ("pixels" if "image" in meta.modalities else "text")
        super().__init__(network, processor or getattr(network, "processor", None), reads)
        self._similarity = getattr(meta.similarity_fn_name, "value", "cosine").lower()
        self._task: Any = None
        self.use_task(settings.get("task") or MTEB_TASKS[reads])

    def use_task(self, name: str) -> None:
        import mteb

        if self._task is None or self._task.name != name:
            category = "t2i" if self.reads == "pixels" else "t2t"
            self._task = mteb.get_task(name).metadata.model_copy(update={"category": category})
            self.overheads.clear()

    def similarity(self) -> str:
        is_the_models = hasattr(self.network, "similarity_fn_name")
        return super().similarity() if is_the_models else self._similarity

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"task": self._task.name}

    def _change_budget(self, tokens: int) -> None:
        super()._change_budget(tokens)
        embed = getattr(self._wrapper, "get_image_embeddings", None)
        if embed and "max_pixels" in inspect.signature(embed).parameters:  # set on each call
            pixels = tokens * self._pixels_per_token()
            self._wrapper.get_image_embeddings = functools.partial(embed, max_pixels=pixels)

    def encode(self, inputs: list[Any], side: str) -> list[tuple[Any, Any]]:
        import datasets
        from mteb._create_dataloaders import create_dataloader
        from mteb.types import PromptType

        ids = [str(number) for number in range(len(inputs))]
        if isinstance(inputs[0], str):
            table = datasets.Dataset.from_dict({"id": ids, "text": inputs})
        else:  # with no text column, which some wrappers would mix in
            images = [{"bytes": _bitmap(image), "path": None} for image in inputs]
            table = datasets.Dataset.from_dict({"id": ids, "image": images})
            table = table.cast_column("image", datasets.Image())
        shared = {
            "task_metadata": self._task,
            "prompt_type": PromptType(side),
            "batch_size": len(inputs),
        }
        encode = getattr(self._wrapper, "encode", None) or self._wrapper._encode
        loader = create_dataloader(table, **shared)
        outputs = encode(loader, hf_split="test", hf_subset="default", **shared)
        return [(vectors, None) for vectors in outputs]


class Worker:
    """Answers requests. Each method takes one, and returns the reply with any arrays."""

    model: LoadedModel

    def __init__(self) -> None:
        self._warnings = _collect_warnings()

    def warned(self, request: dict[str, Any]) -> dict[str, Any]:
        """Give the libraries' warnings so far. Many are given only once in a process."""
        return {"warnings": list(self._warnings)}

    def versions(self, request: dict[str, Any]) -> dict[str, Any]:
        """Give the version of each library that is installed, without importing it."""
        found = {}
        for name in request["libraries"]:
            try:
                found[name] = metadata.version(name)
            except metadata.PackageNotFoundError:
                continue
        return {"versions": found}

    def device(self, request: dict[str, Any]) -> dict[str, Any]:
        """Say which device "auto" means here."""
        import torch

        return {"device": "cuda" if torch.cuda.is_available() else "cpu"}

    def look_up(self, request: dict[str, Any]) -> dict[str, Any]:
        """Say which files MTEB evaluates under a name."""
        import mteb

        try:
            meta = mteb.get_model_meta(request["name"])
        except KeyError as error:
            return {"advice": error.args[0]}
        return {
            "name": meta.name,
            "advice": f"Use mteb:{meta.name}.",
            "revision": meta.revision,
            "base_revision": meta.loader_kwargs.get("base_revision"),
            "is_hosted": meta.open_weights is False,
            "missing": _missing_for(meta),
        }

    def load(self, request: dict[str, Any]) -> dict[str, Any]:
        """Load the model in place of any other, and reply with the settings that are in effect."""
        import torch

        vars(self).pop("model", None)
        gc.collect()
        os.chdir(request["directory"])
        settings = request["settings"]
        if not settings.get("remote_code"):
            _forbid_own_code(torch)
        torch.set_num_threads(request["threads"])
        torch.manual_seed(request["seed"])
        if settings["library"] == "mteb":
            self.model = MtebModel(settings, request["device"])
        else:
            self.model = SentenceTransformersModel(request["folder"], settings, request["device"])
        found = self.model.settings()
        for name, value in settings.items():
            if found.get(name) != value or name == "attention":
                self.model.change(name, value)
        weights = next(self.model.network.parameters())
        return {
            "settings": self.model.settings(),
            "attention_kernel": self.model.attention_kernel(),
            "similarity": self.model.similarity(),
            "has_tokenizer": self.model.tokenizer is not None,
            "device": str(getattr(weights, "device", request["device"])).partition(":")[0],
        }

    def adapter(self, request: dict[str, Any]) -> dict[str, Any]:
        """Name an adapter's weights that the model lacks, and those that its file lacks."""
        path = Path(request["folder"], ADAPTER_FILE)
        weights = dict(self.model.network.named_parameters())
        adapted = {name: weight for name, weight in weights.items() if "lora_" in name}
        if not path.exists():  # the second matrix of a layer starts at zero
            second = {name: weight for name, weight in adapted.items() if "lora_B" in name}
            is_untrained = not any(weight.any() for weight in second.values())
            return {"unused": [], "unset": sorted(second) if is_untrained else []}
        if not adapted and request["may_be_merged"]:
            return {"unused": [], "unset": []}
        from safetensors.torch import load_file

        # An encoder is loaded without the head that predicts the next token.
        saved = {name: one for name, one in load_file(path).items() if "lm_head" not in name}
        adapted = {name: one for name, one in adapted.items() if "lm_head" not in name}
        return {"unused": _unmatched(saved, weights), "unset": _unmatched(adapted, saved)}

    def tokenize(self, request: dict[str, Any]) -> dict[str, Any]:
        """Give the spans of each text's tokens, and the overhead of a page or of a pair."""
        self.model.use_task(request["task"])
        offsets = [self.model.offsets(text) for text in request["inputs"]]
        return {"offsets": offsets, "overhead": self.model.overhead(request["is_pair"])}

    def encode(self, request: dict[str, Any]) -> dict[str, Any]:
        """Encode queries or pages. The arrays are each one's vectors, and then its positions."""
        self.model.use_task(request["task"])
        self.model.last_tokens = None
        outputs = self.model.encode(request["inputs"], request["side"])
        arrays = [array for output in outputs for array in output]
        return {"arrays": arrays, "prompt": self.model.prompt()}

    def score(self, request: dict[str, Any]) -> dict[str, Any]:
        """Score each query with its page."""
        self.model.last_tokens = None
        scores = self.model.score(list(zip(request["queries"], request["inputs"], strict=True)))
        return {"arrays": [scores], "prompt": self.model.prompt()}


def _beside_the_library(forward: Any) -> Any:
    """Return a network's `forward`, during which another batch may be prepared."""

    @functools.wraps(forward)
    def run(*arguments: Any, **options: Any) -> Any:
        if not getattr(THREAD, "has_library", False):  # it calls itself, or has its own threads
            return forward(*arguments, **options)
        THREAD.has_library = False
        LIBRARY.release()
        try:
            with NETWORK:
                return forward(*arguments, **options)
        finally:
            LIBRARY.acquire()
            THREAD.has_library = True

    return run


def _missing_for(meta: Any) -> list[str]:
    """Name the requirements of MTEB's for a model that are absent, and that its wrapper imports."""
    missing = []
    with suppress(AttributeError, OSError, TypeError):  # another MTEB, or a wrapper with no source
        wrapper = getattr(meta.loader, "func", meta.loader)
        parts = getattr(wrapper, "__mro__", [wrapper])
        source = "".join(inspect.getsource(p) for p in parts if "implementations" in p.__module__)
        for requirement in meta._missing_dependencies(meta._resolve_extras_groups()):
            name = re.split(r"[^\w-]", requirement)[0]
            module = name.replace("-", "_")
            if re.search(rf"^ {{8}}(from|import) {module}\b", source, re.M) and not util.find_spec(
                module
            ):
                missing.append(name)
    return sorted(set(missing))


def _numbers(array: Any) -> Any:
    """Convert a tensor on any device, or an array, to little-endian float32."""
    import numpy as np

    if hasattr(array, "detach"):
        array = array.detach().float().cpu().numpy()
    return np.ascontiguousarray(array, "<f4")


def _unmatched(weights: dict[str, Any], others: dict[str, Any]) -> list[str]:
    """Name the weights whose numbers are those of none of the others, at any precision.

    Names cannot be compared, since libraries rename weights as they load them.
    """
    import numpy as np

    def sample(weight: Any) -> Any:
        return _numbers(weight.flatten()[:: max(1, weight.numel() // 64)])

    by_shape: dict[Any, list[Any]] = {weight.shape: [] for weight in weights.values()}
    for other in others.values():
        if other.shape in by_shape:
            by_shape[other.shape].append(sample(other))
    unmatched = []
    for name, weight in weights.items():
        alike = by_shape[weight.shape]
        if not alike or not np.isclose(alike, sample(weight), 0.01, 1e-7).all(axis=1).any():
            unmatched.append(name)
    return unmatched


def _collect_warnings() -> dict[str, None]:
    """Return what will hold every library's warnings, logged or raised, in order and each once."""
    messages: dict[str, None] = {}
    make_record = logging.getLogRecordFactory()

    def noted_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if (record.levelno or 0) >= logging.WARNING:
            with suppress(TypeError, ValueError):  # its arguments do not fit its text
                messages[record.getMessage()] = None
        return record

    def note(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        if not issubclass(category, FOR_DEVELOPERS):
            messages[str(message)] = None

    logging.setLogRecordFactory(noted_record)
    warnings.showwarning = note
    return messages


def _grid(columns: int, rows: int) -> Any:
    """Return the x and y of the centres of a grid's cells, as (rows, columns, 2)."""
    import numpy as np

    across = (np.arange(columns) + 0.5) / columns
    down = (np.arange(rows) + 0.5) / rows
    return np.stack(np.meshgrid(across, down), axis=-1)


def _tiles(prompt: str, tokens_per_tile: int) -> Any:
    """Return the centres of Idefics3's tokens: tile by tile, and then those of the overview."""
    import numpy as np

    side = round(tokens_per_tile**0.5)
    tags = re.findall(r"<row_(\d+)_col_(\d+)>", prompt)
    rows, columns = map(int, tags[-1]) if tags else (0, 0)
    by_tile = _grid(columns * side, rows * side).reshape(rows, side, columns, side, 2)
    return np.concatenate([by_tile.swapaxes(1, 2).reshape(-1, 2), _grid(side, side).reshape(-1, 2)])


def _bitmap(image: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "BMP")
    return file.getvalue()


def _link_into_hub_cache(revision: str) -> None:
    """Serve the working folder's repositories to a wrapper that asks the Hub's cache for a file."""
    for repository in Path().glob("*/*/"):
        cache = Path(os.environ["HF_HUB_CACHE"], "--".join(("models", *repository.parts)))
        if not cache.exists():
            (cache / "snapshots").mkdir(parents=True)
            (cache / "snapshots" / revision).symlink_to(repository.resolve())
            (cache / "refs").mkdir()
            (cache / "refs" / "main").write_text(revision)


def _forbid_own_code(torch: Any) -> None:
    """Refuse pickles and a model's own modules, whatever a wrapper asks of its libraries."""
    from transformers import dynamic_module_utils

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError("it loads code or a pickle, which only --trust-remote-code allows")

    torch.load = refuse
    dynamic_module_utils.get_cached_module_file = refuse


def _forbid_network(event: str, arguments: tuple[Any, ...]) -> None:
    """Stop any library from opening a connection or looking up a host. It is an audit hook."""
    opens = event == "socket.__new__" and arguments[1] in (socket.AF_INET, socket.AF_INET6)
    if opens or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError("vdrfreeze runs a model offline, from its pinned files alone")


def _read(requests: Any) -> dict[str, Any] | None:
    """Return the next request. An input is a text, or the width and height of an image."""
    line = requests.readline()
    if not line:
        return None
    request: dict[str, Any] = json.loads(line)
    pixels = io.BytesIO(requests.read(request["bytes"]))
    for number, given in enumerate(request.get("inputs", ())):
        if not isinstance(given, str):
            from PIL import Image

            data = pixels.read(3 * given[0] * given[1])
            request["inputs"][number] = Image.frombytes("RGB", tuple(given), data)
    return request


def _answer(worker: Worker, request: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    try:
        with LIBRARY:
            THREAD.has_library = True
            reply = getattr(worker, request["call"])(request)
        return reply, [None if one is None else _numbers(one) for one in reply.pop("arrays", ())]
    except Exception as error:  # noqa: BLE001 (the library's errors are for vdrfreeze to show)
        traceback.print_exc()
        return {"error": type(error).__name__, "message": str(error)}, []


def _send(replies: Any, answer: Future[tuple[dict[str, Any], list[Any]]]) -> None:
    try:
        reply, arrays = answer.result()
        given = [array for array in arrays if array is not None]
        shapes = [None if array is None else array.shape for array in arrays]
        size = sum(array.nbytes for array in given)
        replies.write(json.dumps(reply | {"shapes": shapes, "bytes": size}).encode() + b"\n")
        replies.writelines(given)
        replies.flush()
    except BaseException:  # noqa: BLE001 (or vdrfreeze would wait for ever)
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    """Answer requests until there are no more."""
    sys.addaudithook(_forbid_network)
    # A library that prints, or asks a question, must not disturb the requests and replies.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    worker = Worker()
    with ThreadPoolExecutor(2) as batches, ThreadPoolExecutor(1) as sender:
        while request := _read(requests):
            if request["call"] in ("encode", "score"):
                answer = batches.submit(_answer, worker, request)
            else:  # a library may need the main thread to load a model
                answer = Future()
                answer.set_result(_answer(worker, request))
            sender.submit(_send, replies, answer)


if __name__ == "__main__":
    main()
