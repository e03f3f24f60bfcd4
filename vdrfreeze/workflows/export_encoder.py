"""`encoder export`: finds a checkpoint and any base model, and writes their ONNX package."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from vdrfreeze import extras, version
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Record, Source
from vdrfreeze.formats.encoder import EncoderSpec, Precision
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.model_pin import BASE, MODEL
from vdrfreeze.formats.settings import parse_settings
from vdrfreeze.models import recipes
from vdrfreeze.outputs import folder
from vdrfreeze.workspace import snapshot
from vdrfreeze.workspace.snapshot import Snapshot
from vdrfreeze.workspace.sources.fetcher import Fetcher

# A checkpoint's files lie in its folder, or in one of the folders of sentence-transformers' layout.
SETTINGS_FILE = re.compile(
    r"(\d+_\w+/|additional_chat_templates/)?[^/]+\.(json|jinja)"
    r"|artifact\.metadata|(vocab|merges)\.txt|[^/]+\.model"
)
WEIGHTS_FILE = re.compile(r"(\d+_\w+/)?[^/]+\.safetensors")


class CheckpointOptions(NamedTuple):
    """Which checkpoint to export, and how. The fields mirror the flags."""

    model: str  # a folder or a Hub id
    revision: str | None = None
    base: str | None = None
    precision: Precision = "float32"
    settings: Sequence[str] = ()
    attention: recipes.Attention | None = None


class UsedRecipe(Record, frozen=True):
    """Sums up how an exported package runs its model."""

    published: bool  # whether the table of recipes knows the checkpoint
    revision: str | None
    attention: str
    query_prefix: str
    page_prefix: str  # of a text model
    page_tokens: int | float | None  # the budget, where the model has one that can be set
    trained_widths: list[int]


class Exported(NamedTuple):
    """Describes a package that has been written, with the checks that it passed."""

    spec: EncoderSpec
    recipe: UsedRecipe
    checks: list[Check]


def export(fetcher: Fetcher, options: CheckpointOptions, out: Path) -> Exported:
    """Write the package. The folder appears whole and checked, or not at all.

    Weights are downloaded only once the checkpoint's settings have been accepted. Raises BadInput
    if `out` is in use, and Unavailable if the extra `export` is not installed.
    """
    folder.require_new(out, "Give --out a new folder.")
    if missing := extras.missing("export"):
        advice = "Install the extra: `uv sync --extra export` or pip install 'vdrfreeze[export]'."
        raise Unavailable(f"exporting needs {', '.join(missing)}", advice)
    from vdrfreeze.models.export import checkpoint

    files = _snapshot(fetcher, options)

    def located(wanted: re.Pattern[str]) -> checkpoint.Checkpoint:
        folders = {role: files.on_disk(role, wanted) for role in files.roles}
        origin: dict[str, Any] = {"versions": version.installed(*extras.EXTRAS["export"])}
        for role, (_, hashes) in folders.items():
            source = files.sources.get(role)
            origin[role] = {"hub": source.hub, "revision": source.revision} if source else {}
            origin[role]["sha256"] = hashes
        adapter = folders[MODEL][0] if BASE in folders else None
        return checkpoint.Checkpoint(files, folders.get(BASE, folders[MODEL])[0], adapter, origin)

    checkpoint.require_exportable(unweighted := located(SETTINGS_FILE))
    if options.precision == "int8" and not unweighted.is_text_model:
        raise BadInput(f"{files.name} reads images, and --int8 is for text models", "Leave it out.")
    recipe = checkpoint.recipe_of(unweighted, options.attention)
    whole = located(re.compile(f"{SETTINGS_FILE.pattern}|{WEIGHTS_FILE.pattern}"))
    from vdrfreeze.models.export import package

    request = package.Request(recipe, options.precision, parse_settings(options.settings))
    with folder.draft_in(out.resolve().parent) as unfinished:
        spec, checks = package.write(whole, request, unfinished, fetcher.reporter)
        unfinished.replace(out)
    is_published = recipe.revision is not None or recipe.page_prefix is not None
    return Exported(spec, _used_recipe(spec, is_published), checks)


def _snapshot(fetcher: Fetcher, options: CheckpointOptions) -> Snapshot:
    """List the checkpoint's files, with those of its base if it is a LoRA adapter."""

    def at_published_revision(source: Source) -> Source:
        published = recipes.find(source.hub).revision if source.hub else None
        return replace(source, revision=source.revision or published)

    def source_of(given: str, revision: str | None = None) -> Source:
        if Path(given).expanduser().is_dir():
            return Source(folder=str(Path(given).expanduser().resolve()))
        if "/" not in given or not snapshot.HUB_ID.fullmatch(given):
            advice = "Give a folder, or a Hub id such as vidore/colSmol-256M."
            raise BadInput(f"{given} is neither a folder nor a Hub id", advice)
        return Source(hub=given, kind="model", revision=revision)

    source = at_published_revision(source_of(options.model, options.revision))
    model = snapshot.of_sources(
        fetcher, source.hub or Path(source.folder or "").name, {MODEL: source}
    )
    if not model.config(snapshot.ADAPTER_CONFIG):
        if options.base:
            raise BadInput(f"{model.name} is not a LoRA adapter", "Leave out --base.")
        return model
    try:
        folder = Path(source.folder) if source.folder else None
        base = source_of(options.base) if options.base else snapshot.base_of(model, None, folder)
    except BadInput as error:
        raise BadInput(error.problem, f"Name the base with --base. {error.advice}") from error
    return snapshot.of_sources(
        fetcher, model.name, {MODEL: source, BASE: at_published_revision(base)}
    )


def _used_recipe(spec: EncoderSpec, published: bool) -> UsedRecipe:
    return UsedRecipe(
        published,
        spec.origin["model"].get("revision"),
        spec.origin["attention"],
        spec.queries.prefix,
        spec.pages.get("prefix", ""),
        spec.pages.get("most_tokens"),
        spec.trained_widths,
    )
