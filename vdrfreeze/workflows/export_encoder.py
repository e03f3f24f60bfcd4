"""`encoder export`: finds a checkpoint and any base model, and writes their ONNX package."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vdrfreeze import digests, extras, version
from vdrfreeze.encoders import recipes
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Record, Source
from vdrfreeze.formats.encoder import EncoderSpec
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.formats.manifest import Check
from vdrfreeze.outputs import folder
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest, Listing

# A checkpoint's files lie in its folder, or in one of the folders of sentence-transformers' layout.
SETTINGS_FILE = re.compile(
    r"(\d+_\w+/|additional_chat_templates/)?[^/]+\.(json|jinja)"
    r"|artifact\.metadata|(vocab|merges)\.txt|[^/]+\.model"
)
WEIGHTS_FILE = re.compile(r"(\d+_\w+/)?[^/]+\.safetensors")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class CheckpointOptions(NamedTuple):
    """Which checkpoint to export, and how. The fields mirror the flags."""

    model: str  # a folder or a Hub id
    revision: str | None = None
    base: str | None = None
    float16: bool = False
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


class Repository:
    """Gives the files of a checkpoint in a folder or on the Hub: first its settings, then all."""

    def __init__(self, fetcher: Fetcher, model: str, revision: str | None) -> None:
        self._fetcher = fetcher
        self._listing: Listing | None = None
        self.folder = Path(model).expanduser()
        if self.folder.is_dir():
            self.name = self.folder.resolve().name
            return
        if not HUB_ID.fullmatch(model):
            advice = (
                "Give a folder, or a Hub id such as vidore/colSmol-256M. For a base, use --base."
            )
            raise BadInput(f"{model} is neither a folder nor a Hub id", advice)
        self.name = model
        revision = revision or recipes.find(model).revision
        self._listing = fetcher.listing(Source(hub=model, kind="model", revision=revision))
        self._fetch(self._listing, SETTINGS_FILE)

    def complete(self) -> dict[str, Any]:
        """Add the weights to `folder`, and return a record of where all the files came from."""
        wanted = re.compile(f"{SETTINGS_FILE.pattern}|{WEIGHTS_FILE.pattern}")
        if self._listing:
            hashes = self._fetch(self._listing, wanted)
            return {"hub": self.name, "revision": self._listing.source.revision, "sha256": hashes}
        paths = [*self.folder.glob("*"), *self.folder.glob("*/*")]
        names = sorted(path.relative_to(self.folder).as_posix() for path in paths if path.is_file())
        return {
            "sha256": {n: digests.of_file(self.folder / n) for n in names if wanted.fullmatch(n)}
        }

    def _fetch(self, listing: Listing, wanted: re.Pattern[str]) -> dict[str, str]:
        """Make `folder` one that holds the wanted files, and return their hashes by path."""
        entries = [entry for path, entry in listing.entries.items() if wanted.fullmatch(path)]
        fetched = self._fetcher.fetch([FileRequest(listing.source, entry) for entry in entries])
        pins = sorted(fetched.values(), key=lambda pin: pin.path)
        self.folder = self._fetcher.store.folder_of(pins)
        return {pin.path: pin.sha256 for pin in pins}


def export(fetcher: Fetcher, options: CheckpointOptions, out: Path) -> Exported:
    """Write the package. The folder appears whole and checked, or not at all.

    Weights are downloaded only once the checkpoint's settings have been accepted. Raises BadInput
    if `out` is in use, and Unavailable if the extra `export` is not installed.
    """
    folder.require_new(out, "Give --out a new folder.")
    if missing := extras.missing("export"):
        advice = "Install the extra: `uv sync --extra export` or pip install 'vdrfreeze[export]'."
        raise Unavailable(f"exporting needs {', '.join(missing)}", advice)
    from vdrfreeze.onnx_export import checkpoint

    model = Repository(fetcher, options.model, options.revision)
    base = _base_of(fetcher, model, options.base)

    def located(origin: dict[str, Any]) -> checkpoint.Checkpoint:
        adapter = model.folder if base else None
        return checkpoint.Checkpoint(model.name, (base or model).folder, adapter, origin)

    checkpoint.require_exportable(located({}))
    recipe = checkpoint.recipe_of(located({}), options.attention)
    origin = {"versions": version.installed(*extras.EXTRAS["export"]), "model": model.complete()}
    if base:
        origin["base"] = base.complete()
    from vdrfreeze.onnx_export import package

    request = package.Request(recipe, options.float16, options.settings)
    with folder.draft_in(out.resolve().parent) as unfinished:
        spec, checks = package.write(located(origin), request, unfinished, fetcher.reporter)
        unfinished.replace(out)
    is_published = recipe.revision is not None or recipe.page_prefix is not None
    return Exported(spec, _used_recipe(spec, is_published), checks)


def _base_of(fetcher: Fetcher, model: Repository, chosen: str | None) -> Repository | None:
    """Return the base of a LoRA adapter, or None if `model` is a full model."""
    path = model.folder / "adapter_config.json"
    if not path.exists():
        if chosen:
            raise BadInput(f"{model.name} is not a LoRA adapter", "Leave out --base.")
        return None
    config = read_json(path)
    base = chosen or config.get("base_model_name_or_path")
    if not isinstance(base, str):
        raise BadInput(f"the adapter {model.name} does not name its base", "Give it with --base.")
    return Repository(fetcher, base, None if chosen else config.get("revision"))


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
