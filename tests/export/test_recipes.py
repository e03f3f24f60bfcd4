"""The table of recipes says what the installed mteb does with each checkpoint."""

import inspect

import mteb
import pytest

from vdrfreeze.errors import BadInput
from vdrfreeze.models import recipes


def arguments_of(meta):
    """Return what MTEB passes to a model's wrapper, with the wrapper's defaults."""
    parameters = inspect.signature(meta.loader).parameters.values()
    arguments = {one.name: one.default for one in parameters} | meta.loader_kwargs
    return arguments | (arguments.get("processor_kwargs") or {})


TEXT_MODELS = [name for name, one in recipes.published().items() if one.page_prefix is not None]


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_a_text_models_prefixes_are_mtebs(name):
    recipe = recipes.find(name)
    arguments = mteb.get_model_meta(name).loader_kwargs
    prompts = arguments.get("model_prompts") or {
        "query": arguments["instruction_template"].format(instruction=instruction_of("MSMARCO"))
    }
    assert recipe.query_prefix == prompts["query"].removesuffix("{text}")
    assert recipe.page_prefix == prompts.get("document", "")


def instruction_of(task):
    return mteb.get_task(task).metadata.prompt["query"]


@pytest.mark.parametrize("name", sorted(recipes.published().keys() - TEXT_MODELS))
def test_a_recipe_is_what_mteb_runs(name):
    recipe = recipes.find(name).in_mteb()
    meta = mteb.get_model_meta(name)
    arguments = arguments_of(meta)
    source = inspect.getsource(meta.loader)
    assert recipe.revision == meta.revision
    assert recipe.query_prefix == arguments.get("query_prefix")
    widths = sorted(meta.embed_dim) if isinstance(meta.embed_dim, list) else []
    assert recipe.trained_widths == widths
    if name.startswith("Qwen/"):
        assert recipe.visual_tokens == arguments["max_pixels"] // 32**2
        assert recipes.find(name).query_prefix == instruction_of("Vidore3HrRetrieval")
    elif name.startswith("TomoroAI/"):  # its wrapper holds the budget in its body
        assert f"max_num_visual_tokens={recipe.visual_tokens}," in source
    else:
        budget = arguments.get("max_num_visual_tokens") or arguments.get("image_token_budget")
        assert recipe.visual_tokens == budget
    is_bidirectional = "_enable_bidirectional_attention(" in source
    assert recipe.attention == ("bidirectional" if is_bidirectional else None)


def test_every_visual_multi_vector_model_with_open_weights_has_a_recipe():
    metas = mteb.get_model_metas(model_types=["late-interaction"], open_weights=True)
    names = {meta.name for meta in metas if "image" in meta.modalities and meta.loader}
    assert len(names) > 50
    assert names - recipes.published().keys() <= {"mteb/baseline-random-colbert"}


@pytest.mark.parametrize(
    ("name", "config", "attention"),
    [
        ("Tencent/evie-8b", {"model_type": "qwen3_5"}, "bidirectional"),
        ("acme/x", {"model_type": "qwen3_5", "is_causal": False}, "bidirectional"),
        ("acme/x", {"model_type": "qwen3_5", "text_config": {"is_causal": False}}, "bidirectional"),
        ("acme/x", {"model_type": "qwen3_5", "retrieval_attention_contract": "causal"}, "causal"),
        ("acme/x", {"model_type": "qwen2_vl"}, None),
    ],
)
def test_attention_comes_from_the_table_or_the_config(name, config, attention):
    assert recipes.attention(name, config, recipes.find(name), "") == attention


def test_attention_that_cannot_be_known_is_not_guessed():
    with pytest.raises(BadInput, match="causal or bidirectional"):
        recipes.attention("acme/x", {"model_type": "qwen3_5"}, recipes.find("acme/x"), "")
