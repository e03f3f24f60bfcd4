"""Decides how to run a model, from its configuration files, its recipe and the user's settings.

All of this comes before the weights are fetched, so a model that cannot be run is refused at once.
"""

import re

from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.model_pin import BASE, MODEL
from vdrfreeze.formats.settings import Changes
from vdrfreeze.models import recipes
from vdrfreeze.models.base import Layout
from vdrfreeze.models.libraries import spec
from vdrfreeze.models.libraries.spec import ModelSettings
from vdrfreeze.models.recipes import Recipe
from vdrfreeze.workspace import own_code
from vdrfreeze.workspace.snapshot import Snapshot

LAYOUTS: dict[str, Layout] = {  # by the model_type that sentence-transformers saves
    "SentenceTransformer": "single-vector",
    "MultiVectorEncoder": "multi-vector",
    "ColBERT": "multi-vector",
    "CrossEncoder": "cross-encoder",
}
ENDINGS: dict[str, Layout] = {  # of the architectures that it runs with no modules.json
    "HF_ColBERT": "multi-vector",
    "ForRetrieval": "multi-vector",
    "CLIPModel": "single-vector",
    "SiglipModel": "single-vector",
    "Siglip2Model": "single-vector",
    "ForSequenceClassification": "cross-encoder",
    "ForCausalLM": "cross-encoder",
}


def settings(
    snapshot: Snapshot, recipe: Recipe, changes: Changes, trust_remote_code: bool
) -> ModelSettings:
    """Return the settings to ask the library for."""
    library, _, name = snapshot.name.partition(":")
    has_code = any(map(own_code.is_code, snapshot.paths))
    chosen = ModelSettings(
        library="mteb" if library == "mteb" else "st",
        wrapper=name.partition("@")[0] if library == "mteb" else None,
        # A wrapper may import a file that no configuration names.
        remote_code=bool(reasons(snapshot))
        or (library == "mteb" and has_code and trust_remote_code),
    )
    if library == "mteb":  # its wrappers apply their own prefixes and budgets
        chosen = replace(chosen, attention=recipe.in_mteb().attention, task=spec.OWN_TASK)
        return spec.with_settings(chosen, changes)
    chosen = replace(
        chosen,
        attention=recipe.attention,
        query_prefix=recipe.query_prefix,
        page_prefix=recipe.page_prefix,
        most_tokens=recipe.visual_tokens,
        windows="all",
    )
    chosen = spec.with_settings(chosen, changes)
    chosen = replace(chosen, layout=chosen.layout or layout_of(snapshot))
    if chosen.attention or chosen.layout == "cross-encoder":
        return chosen
    config = snapshot.config("config.json") or snapshot.config(f"@{BASE}/config.json")
    advice = "Then say it, with --set attention=causal or --set attention=bidirectional."
    return replace(chosen, attention=recipes.attention(snapshot.name, config, recipe, advice))


def published_recipe(snapshot: Snapshot) -> Recipe:
    """Return the recipe of a model's Hub id, or of the text model that a folder is a copy of."""
    name = re.sub("^(st|mteb):", "", snapshot.name).partition("@")[0]
    if MODEL in snapshot.sources:
        return recipes.find(name)
    saved = snapshot.config("config_sentence_transformers.json")
    return recipes.recognise(name, snapshot.config("config.json"), saved, snapshot.card())


def reasons(snapshot: Snapshot) -> list[str]:
    """Say what in a model's files needs --trust-remote-code."""
    return own_code.reasons(snapshot.paths, snapshot.configs)


def layout_of(snapshot: Snapshot) -> Layout:
    """Return the kind of model that the files hold. Raises BadInput if they do not say."""
    architectures = snapshot.config("config.json").get("architectures") or []
    by_ending = [
        layout
        for ending, layout in ENDINGS.items()
        if any(str(architecture).endswith(ending) for architecture in architectures)
    ]
    if "modules.json" in snapshot.configs:
        saved = snapshot.config("config_sentence_transformers.json").get("model_type")
        if saved is None:  # an early release saved it, or PyLate did
            is_late = "multi-vector" in by_ending or "pylate." in str(
                snapshot.configs["modules.json"]
            )
            return "multi-vector" if is_late else "single-vector"
        if str(saved) not in LAYOUTS:
            problem = f"{snapshot.name} is a {saved}, which vdrfreeze does not run"
            raise BadInput(problem, "Score its rankings with `vdrfreeze score --run`.")
        return LAYOUTS[saved]
    if by_ending:
        return by_ending[0]
    if not architectures and not snapshot.config("adapter_config.json"):
        raise BadInput(f"{snapshot.name} holds no model", "It needs a config.json and weights.")
    raise BadInput(
        f"sentence-transformers does not know the head of {snapshot.name}, which has no "
        "modules.json: it would invent a random projection",
        "Use mteb:MODEL or `vdrfreeze encoder export`. For the mean of its tokens, add "
        "--set layout=single-vector.",
    )
