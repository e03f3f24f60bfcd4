"""Locates a checkpoint's files, and tells from its settings alone whether it can be exported.

Nothing here reads weights, so a checkpoint can be refused before they are downloaded.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from vdrfreeze import files, limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import FamilyName
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.models import recipes
from vdrfreeze.models.export.architectures import ARCHITECTURES, DECODERS, TEXT_MODELS
from vdrfreeze.models.libraries.checkpoint import layout_of, published_recipe
from vdrfreeze.models.recipes import Attention, Recipe
from vdrfreeze.workspace import own_code
from vdrfreeze.workspace.snapshot import Snapshot

ADAPTER_CONFIG = "adapter_config.json"
OTHER_WAYS = "Run it as --encoder st:MODEL, or through vdrfreeze.evaluate in Python."
# The classes of sentence-transformers' modules that a graph can stand for.
MODULES = ("Transformer", "Pooling", "Dense", "Normalize", "MultiVectorMask")
MODULE_LIBRARIES = ("sentence_transformers.", "pylate.")
FAMILY_OF: dict[str, FamilyName] = {
    "multi-vector": "colbert",
    "single-vector": "bi-encoder",
    "cross-encoder": "cross-encoder",
}
SUBFOLDER = re.compile(r"\d+_\w+")  # as sentence-transformers names a module's folder


class Module(msgspec.Struct, frozen=True):
    """Names one step of a sentence-transformers model, as modules.json lists it."""

    type: str
    path: str = ""  # its folder in the checkpoint

    @property
    def kind(self) -> str:
        """The name of the module's class."""
        return self.type.rpartition(".")[2]


class Checkpoint(NamedTuple):
    """Locates a checkpoint's files: a full model, and perhaps an adapter for it."""

    files: Snapshot
    base: Path  # the folder of the full model
    adapter: Path | None
    origin: dict[str, Any]  # where they came from, which the package records

    @property
    def name(self) -> str:
        """Its Hub id, or its folder's name."""
        return self.files.name

    def find(self, name: str) -> Path | None:
        """Return the path of the file with this name, if any. The adapter's comes first."""
        paths = [folder / name for folder in (self.adapter, self.base) if folder]
        return next(filter(Path.is_file, paths), None)

    def require(self, name: str) -> Path:
        """Return the path of the file with this name, or raise BadInput if there is none."""
        if path := self.find(name):
            return path
        raise BadInput(f"{self.name} has no {name}", "Save its model and processor in one folder.")

    def settings(self, name: str) -> dict[str, Any]:
        """Return the content of the JSON file with this name, or nothing if there is none."""
        path = self.find(name)
        return read_json(path) if path else {}

    @property
    def package_name(self) -> str:
        """The name of the package that is made from this checkpoint."""
        return files.safe_name(self.name.rpartition("/")[2])

    @property
    def config(self) -> dict[str, Any]:
        """The content of config.json."""
        return read_json(self.require("config.json"))

    @property
    def modules(self) -> list[Module]:
        """The steps of a checkpoint in sentence-transformers' layout. Others have none."""
        path = self.find("modules.json")
        if path is None:
            return []
        try:
            content = limits.read_file(path, limits.SETTINGS_BYTES)
            return msgspec.json.decode(content, type=list[Module])
        except msgspec.DecodeError as error:
            problem = f"{self.name} has a damaged modules.json ({error})"
            raise BadInput(problem, "Download or copy the file again.") from error

    @property
    def has_own_prompts(self) -> bool:
        """Whether it has a chat template or prompts, which sentence-transformers would apply."""
        prompts = self.settings("config_sentence_transformers.json").get("prompts") or {}
        has_template = self.find("chat_template.jinja") or self.find("chat_template.json")
        return bool(has_template) or any(prompts.values())

    @property
    def is_text_model(self) -> bool:
        """Whether this is a model of the BERT kind, which reads no pixels."""
        return self.config.get("model_type") in TEXT_MODELS


def require_exportable(checkpoint: Checkpoint) -> None:
    """Raise BadInput if the checkpoint's architecture or one of its modules cannot be exported."""
    kind = checkpoint.config.get("model_type")
    known = [*ARCHITECTURES, *TEXT_MODELS]
    if kind not in known:
        raise BadInput(
            f"{checkpoint.name} is a {kind} model, which cannot be exported",
            OTHER_WAYS,
            [f"the model types that can be exported: {', '.join(known)}"],
        )
    if checkpoint.is_text_model and checkpoint.adapter:
        problem = f"{checkpoint.name} is an adapter for a text model, which cannot be exported"
        raise BadInput(problem, "Merge it with peft, and export that.")
    for module in checkpoint.modules:
        if module.kind not in MODULES or not module.type.startswith(MODULE_LIBRARIES):
            problem = f"{checkpoint.name} has the module {module.type}, which cannot be exported"
            raise BadInput(problem, OTHER_WAYS)
        if module.path not in ("", ".") and not SUBFOLDER.fullmatch(module.path):
            problem = f"{checkpoint.name}'s modules.json names the folder {module.path!r}"
            raise BadInput(problem, "A module's folder must lie in it, with a name like 1_Dense.")
    if checkpoint.is_text_model:
        text_family(checkpoint)
        if names := own_code.activations(checkpoint.files.configs):
            raise BadInput(f"{checkpoint.name} names {names[0]} as its activation", OTHER_WAYS)
    else:
        checkpoint.require("tokenizer.json")


def text_family(checkpoint: Checkpoint) -> FamilyName:
    """Tell which kind of text model this is, or raise BadInput if it is not a retrieval model."""
    with suppress(BadInput):
        layout = layout_of(checkpoint.files)
        if layout != "single-vector" or any(one.kind == "Pooling" for one in checkpoint.modules):
            return FAMILY_OF[layout]
    raise BadInput(
        f"{checkpoint.name} does not say how its tokens become vectors or a score",
        "If it is a retrieval model, save it with sentence-transformers, and export that.",
    )


def recipe_of(checkpoint: Checkpoint, attention: Attention | None) -> Recipe:
    """Return the published recipe, filled in from the checkpoint's files.

    `attention` is the user's choice, which comes first. The recipe has an attention only if the
    model could have either. Raises BadInput if it cannot be known, or cannot be chosen.
    """
    recipe = published_recipe(checkpoint.files)
    if recipe.query_prefix is None:
        saved = checkpoint.settings("processor_config.json").get("query_prefix")
        recipe = replace(recipe, query_prefix=saved)
    config = checkpoint.config
    if config["model_type"] not in DECODERS:
        if attention == "causal":
            problem = f"{checkpoint.name} is a {config['model_type']} model, which is never causal"
            raise BadInput(problem, "Leave out --attention.")
        return replace(recipe, attention=None)
    advice = "Then give --attention causal or --attention bidirectional."
    attention = attention or recipes.attention(checkpoint.name, config, recipe, advice)
    return replace(recipe, attention=attention or "causal")
