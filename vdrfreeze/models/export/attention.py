"""Exports attention as onnxruntime's fused operator, or in blocks if it is causal.

Traced step by step, attention holds a score for every pair of tokens in every head. Given no mask,
the fused operator works through them in blocks, so its memory grows in line with the tokens.
"""

from itertools import pairwise
from typing import Any

import torch
import transformers
from transformers.masking_utils import eager_mask

NAME = "onnxruntime"  # as an `attn_implementation` of transformers
CAUSAL_NAME = "onnxruntime-causal"
CAUSAL_BLOCKS = 4


class _Fused(torch.autograd.Function):
    """Computes attention in PyTorch, and stands in a trace for the fused operator."""

    @staticmethod
    def forward(
        _: Any, query: Any, key: Any, value: Any, bias: Any, heads: int, scale: float
    ) -> Any:
        split = [x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value)]
        attended = torch.nn.functional.scaled_dot_product_attention(*split, bias, scale=scale)
        return attended.transpose(1, 2).flatten(2)

    @staticmethod
    def symbolic(
        graph: Any, query: Any, key: Any, value: Any, bias: Any, heads: int, scale: float
    ) -> Any:
        inputs = [query, key, value]
        if bias is not None:
            absent = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
            inputs += [absent, absent, bias]  # after the projections' bias and a padding mask
        attended = graph.op(
            "com.microsoft::MultiHeadAttention", *inputs, num_heads_i=heads, scale_f=scale
        )
        return attended.setType(query.type().with_sizes([None] * 3))


def attend(query: Any, key: Any, value: Any, heads: int, scale: float, bias: Any = None) -> Any:
    """Attend over (batch, tokens, width) tensors, in which the heads lie side by side.

    `bias` is added to the scores, and is (batch, 1, queries, keys).
    """
    return _Fused.apply(query, key, value, bias, heads, scale)


def _for_transformers(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, scaling: float, **_: Any
) -> tuple[Any, None]:
    """Adapt `attend` to transformers, which passes (batch, heads, tokens, width of a head)."""
    heads = int(query.shape[1])
    query, key, value = (x.transpose(1, 2).flatten(2) for x in (query, key, value))
    return attend(query, key, value, heads, scaling, attention_mask), None


def _causal(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, scaling: float, **_: Any
) -> tuple[Any, None]:
    """Attend with each block of queries to the keys up to its end, since the rest are masked."""
    key, value = (x.repeat_interleave(module.num_key_value_groups, dim=1) for x in (key, value))
    query = query * scaling
    edges = [query.shape[2] * block // CAUSAL_BLOCKS for block in range(CAUSAL_BLOCKS + 1)]
    blocks = []
    for start, end in pairwise(edges):
        scores = query[:, :, start:end] @ key[:, :, :end].transpose(2, 3)
        scores = scores + attention_mask[:, :, start:end, :end]
        weights = scores.softmax(-1, dtype=torch.float32).to(value.dtype)
        blocks.append(weights @ value[:, :, :end])
    return torch.cat(blocks, dim=2).transpose(1, 2), None


transformers.AttentionInterface.register(NAME, _for_transformers)
transformers.AttentionInterface.register(CAUSAL_NAME, _causal)
transformers.AttentionMaskInterface.register(NAME, eager_mask)
