"""Lists the architectures that can be exported, with the prompts that their makers use."""

from typing import NamedTuple

from vdrfreeze.formats.encoder import FamilyName, QuerySettings

AUGMENTATION_TOKENS = 10  # appended to a query, as in ColBERT's query augmentation
QWEN_PROMPT = (
    "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>"
    "Describe the image.<|im_end|><|endoftext|>"
)
IDEFICS_PROMPT = "User:<image>Describe the image.<end_of_utterance>\nAssistant:"
QWEN_QUERY = QuerySettings(suffix="<|endoftext|>" * AUGMENTATION_TOKENS)
IDEFICS_QUERY = QuerySettings(suffix="<end_of_utterance>" * AUGMENTATION_TOKENS)


class Architecture(NamedTuple):
    """Gives an architecture's name, its preprocessing family, and its page and query prompts."""

    title: str
    family: FamilyName
    pages: dict[str, str]  # the [pages] settings that the checkpoint's files do not give
    queries: QuerySettings


def _qwen(title: str, rope: str = "m-rope", queries: QuerySettings = QWEN_QUERY) -> Architecture:
    pages = {"prompt": QWEN_PROMPT, "image_token": "<|image_pad|>", "rope": rope}
    return Architecture(title, "qwen-vl", pages, queries)


def _idefics3(title: str, opening: str) -> Architecture:
    pages = {"prompt": opening + IDEFICS_PROMPT, "image_token": "<image>"}
    return Architecture(title, "idefics3", pages, IDEFICS_QUERY)


def _colpali(opening: str, prefix: str, ending: str) -> Architecture:
    """Describe a ColPali: `opening` follows the image, and `ending` the query's augmentation."""
    pages = {"prompt": f"<image>{opening}Describe the image.\n", "image_token": "<image>"}
    queries = QuerySettings(f"<bos>{prefix}", "<pad>" * AUGMENTATION_TOKENS + ending)
    return Architecture("ColPali", "paligemma", pages, queries)


# By config.json's model_type. colpali-engine keeps that of the underlying model, and
# transformers' retrieval classes have their own.
ARCHITECTURES = {
    "siglip": Architecture("SigLIP", "siglip", {}, QuerySettings()),
    "idefics3": _idefics3("ColIdefics3", "<|im_start|>"),
    "modernvbert": _idefics3("ColModernVBert", "<|begin_of_text|>"),
    # colpali-engine's prompt has one <bos>, and its processor adds another.
    "paligemma": _colpali("<bos><bos>", "", ""),
    "qwen2_vl": _qwen("ColQwen2"),
    "qwen2_5_vl": _qwen("ColQwen2.5"),
    "qwen3_vl": _qwen("ColQwen3"),
    "qwen3_5": _qwen("ColQwen3.5"),
    "colmodernvbert": _idefics3("ColModernVBert", "<|begin_of_text|>"),
    "colpali": _colpali("<bos>", "Question: ", "\n"),
    "colqwen2": _qwen("ColQwen2", "1d", QuerySettings("Query: ", QWEN_QUERY.suffix + "\n")),
}
# Those whose language model is causal, unless a checkpoint was trained otherwise.
DECODERS = ("idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "colqwen2")

# The model types of the BERT kind, whose prompts sentence-transformers reads from their files.
TEXT_MODELS = ("bert", "distilbert", "electra", "modernbert", "mpnet", "roberta", "xlm-roberta")
