"""The settings of a model that its makers' library runs. They name no code to run.

They are those of a result's record, and its id covers them.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert
from vdrfreeze.formats.encoder import Width
from vdrfreeze.formats.settings import Changes
from vdrfreeze.models.base import Layout
from vdrfreeze.models.windows import Windows

ADJUSTABLE = (
    *("layout", "reads", "dtype", "attention", "task", "similarity"),
    *("queries.prefix", "pages.prefix", "pages.most_tokens", "pages.long_side", "pages.windows"),
)
ARGUMENT = "arguments."  # and the name of one that MTEB's wrapper takes
ADVICE = f"The settings are {', '.join(ADJUSTABLE)}, and for mteb: {ARGUMENT}NAME."
OWN_TASK = "benchmark"  # as `task`, it gives each task of a benchmark its own one of MTEB's

HubId = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*/\w[\w.-]*(?![\s\S])")]
Library = Literal["st", "mteb"]
Size = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]


class Prompts(Settings, frozen=True):
    """The tokens that the model was seen to take in for a fixed query and a fixed page."""

    query: str | None = None
    page: str | None = None


class ModelSettings(Settings, frozen=True):
    """How a model is run. None leaves a setting to the library, or says that the model lacks it."""

    library: Library
    wrapper: HubId | None = None  # the name under which MTEB knows how to run the files
    layout: Layout | None = None  # which class of sentence-transformers runs them
    remote_code: bool = False  # a fact about the model, which permits nothing
    reads: Literal["pixels", "text"] | None = None
    dtype: Literal["float32", "float16", "bfloat16"] | None = None
    attention: Literal["causal", "bidirectional"] | None = None
    task: str | None = None  # the task whose prompts MTEB uses
    query_prefix: str | None = msgspec.field(default=None, name="queries.prefix")
    page_prefix: str | None = msgspec.field(default=None, name="pages.prefix")
    most_tokens: Size | None = msgspec.field(default=None, name="pages.most_tokens")
    long_side: Size | None = msgspec.field(default=None, name="pages.long_side")
    arguments: dict[str, str | int | float | bool] | None = None  # for MTEB's wrapper
    # These are for vdrfreeze to apply, and not the library:
    windows: Windows | None = msgspec.field(default=None, name="pages.windows")  # None: one
    similarity: Literal["cosine"] | None = None  # in place of the one that its makers use
    # These are only ever observed:
    width: Width | None = None
    prompts: Prompts | None = None

    def as_json(self) -> dict[str, Any]:
        """Return the settings that are not None, by the names that --set gives them."""
        document: dict[str, Any] = msgspec.to_builtins(self)
        return document

    def of_weights(self) -> "ModelSettings":
        """Return the settings without those that can change while the model stays loaded."""
        return replace(self, task=None, windows=None, similarity=None, prompts=None)


def with_settings(settings: ModelSettings, changes: Changes) -> ModelSettings:
    """Return the settings with those of --set applied."""
    given = [key for key in changes if key.startswith(ARGUMENT) and settings.library == "mteb"]
    arguments = {key.removeprefix(ARGUMENT): changes[key] for key in sorted(given)}
    changes = {key: changes[key] for key in changes if key not in given}
    if unknown := [key for key in changes if key not in ADJUSTABLE]:
        problem = f"{unknown[0]!r} is not a setting of this kind of model"
        raise BadInput(problem, f"Use one of {', '.join(ADJUSTABLE)}, as in dtype=float32.")
    document = {**settings.as_json(), **changes, **({"arguments": arguments} if arguments else {})}
    return convert(document, ModelSettings, "the model with these settings", ADVICE)
