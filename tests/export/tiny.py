"""A tiny random checkpoint of each architecture, saved by the library that users would use."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.colpali import engine

SPECIAL = [
    *("<pad>", "<bos>", "<eos>", "<image>", "<end_of_utterance>", "<fake_token_around_image>"),
    *("<global-img>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|begin_of_text|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)),
]
IDS = {token: number for number, token in enumerate(SPECIAL)}
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT = SHAPE | {"vocab_size": 320, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 1, "head_dim": 16}
VISION = SHAPE | {"image_size": 32, "patch_size": 4}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def publish(hub, name, folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    hub.repositories[name] = {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths}


class Tiny(NamedTuple):
    model: Any
    processor: Any

    def save(self, folder):
        self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)
        return folder


def tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({t: n for n, t in enumerate(SPECIAL + letters)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    names = {"pad_token": "<pad>", "bos_token": "<bos>", "eos_token": "<eos>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def tiles(processor, **options):
    sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    return processor(
        hf.Idefics3ImageProcessorPil(**sizes), tokenizer(), image_seq_len=16, **options
    )


def square(processor):
    images = hf.SiglipImageProcessorPil(size={"height": 32, "width": 32})
    images.image_seq_length = 64
    return processor(images, tokenizer())


def patches():
    """colpali-engine's own needs torchvision. This one differs in its queries alone."""
    size = {"shortest_edge": 4 * 64, "longest_edge": 90 * 64}
    words = tokenizer()
    words.pad_token = "<|endoftext|>"
    return hf.ColQwen2Processor(hf.Qwen2VLImageProcessorPil(patch_size=4, size=size), words)


def idefics3():
    text = DECODER | {"model_type": "llama"}
    return hf.Idefics3Config(
        vision_config=VISION, text_config=text, image_token_id=3, pad_token_id=0
    )


def modernvbert():
    text = TEXT | {
        "model_type": "modernbert",
        "local_attention": 8,
        "cls_token_id": 1,
        "sep_token_id": 2,
    }
    return hf.ModernVBertConfig(
        vision_config=VISION, text_config=text, image_token_id=3, pixel_shuffle_factor=2
    )


def paligemma():
    vision = VISION | {"vision_use_head": False}
    return hf.PaliGemmaConfig(
        vision_config=vision,
        text_config=DECODER,
        image_token_index=3,
        projection_dim=32,
        hidden_size=32,
    )


def qwen(config, text=None, **vision):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    return config(
        text_config=DECODER | {"rope_parameters": rope} | (text or {}),
        vision_config={"depth": 3, "num_heads": 2, "patch_size": 4, "hidden_size": 32} | vision,
        image_token_id=IDS["<|image_pad|>"],
    )


def qwen2():
    return qwen(hf.Qwen2VLConfig, embed_dim=16)


WIDE = {"intermediate_size": 48, "out_hidden_size": 32}
TABLE = WIDE | {"num_position_embeddings": 25}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
BUILDERS = {
    "siglip": lambda: (
        hf.SiglipModel(hf.SiglipConfig(text_config=TEXT, vision_config=VISION)),
        square(hf.SiglipProcessor),
    ),
    "colidefics3": lambda: (engine.ColIdefics3(idefics3()), tiles(engine.ColIdefics3Processor)),
    "colmodernvbert": lambda: (
        engine.ColModernVBert(modernvbert()),
        tiles(engine.ColModernVBertProcessor),
    ),
    "colpali": lambda: (engine.ColPali(paligemma()), square(engine.ColPaliProcessor)),
    "colqwen2": lambda: (engine.ColQwen2(qwen2()), patches()),
    "colqwen2.5": lambda: (
        engine.ColQwen2_5(
            qwen(hf.Qwen2_5_VLConfig, window_size=16, fullatt_block_indexes=[1], **WIDE)
        ),
        patches(),
    ),
    "colqwen3": lambda: (
        engine.ColQwen3(qwen(hf.Qwen3VLConfig, deepstack_visual_indexes=[0, 1], **TABLE)),
        patches(),
    ),
    "colqwen3.5": lambda: (engine.ColQwen3_5(qwen(hf.Qwen3_5Config, LINEAR, **TABLE)), patches()),
    "colpali-hf": lambda: (
        hf.ColPaliForRetrieval(hf.ColPaliConfig(vlm_config=paligemma())),
        square(hf.ColPaliProcessor),
    ),
    "colqwen2-hf": lambda: (
        hf.ColQwen2ForRetrieval(hf.ColQwen2Config(vlm_config=qwen2())),
        patches(),
    ),
    "colmodernvbert-hf": lambda: (
        hf.ColModernVBertForRetrieval(hf.ColModernVBertConfig(vlm_config=modernvbert())),
        tiles(hf.ColModernVBertProcessor),
    ),
}


def build(name):
    torch.manual_seed(0)
    model, processor = BUILDERS[name]()
    for parameter_name, parameter in model.named_parameters():
        if parameter_name.endswith("A_log"):  # a state that fades at once would leave only noise
            torch.nn.init.constant_(parameter, -3)
    return Tiny(enlarged(model), processor)


def enlarged(model):
    """The libraries' own small weights would hide a wrong mask or position, so these are larger."""
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    return model.eval()
