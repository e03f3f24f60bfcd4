"""Computes Qwen3.5's linear attention (gated delta rule) in a form that exports as an ONNX Loop.

transformers' version loops over chunks in Python, so a trace would fix the number of tokens.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def attend(layer: Any, hidden: Any) -> Any:
    """Apply a linear-attention `layer`, with its own weights, to (batch, tokens, width) states."""
    batch, length, _ = hidden.shape
    left_padding = layer.conv1d.kernel_size[0] - 1
    mixed = functional.pad(layer.in_proj_qkv(hidden).transpose(1, 2), (left_padding, 0))
    mixed = functional.conv1d(mixed, layer.conv1d.weight, layer.conv1d.bias, groups=layer.conv_dim)
    parts = functional.silu(mixed).transpose(1, 2).float()
    query, key, value = parts.split([layer.key_dim, layer.key_dim, layer.value_dim], dim=-1)

    def per_head(x: Any) -> Any:
        """Split into unit-length heads, and repeat each for the value heads that share it."""
        x = x.reshape(batch, length, layer.num_k_heads, layer.head_k_dim)
        x = x * torch.rsqrt((x * x).sum(dim=-1, keepdim=True) + 1e-6)
        return x[:, :, torch.arange(layer.num_v_heads) // (layer.num_v_heads // layer.num_k_heads)]

    rate = functional.softplus(layer.in_proj_a(hidden).float() + layer.dt_bias.float())
    read = _scripted()(
        per_head(query) * layer.head_k_dim**-0.5,
        per_head(key),
        value.reshape(batch, length, layer.num_v_heads, layer.head_v_dim),
        (-layer.A_log.float().exp() * rate).exp(),
        layer.in_proj_b(hidden).float().sigmoid(),
    )
    gate = layer.in_proj_z(hidden).reshape(-1, layer.head_v_dim)
    read = layer.norm(read.reshape(-1, layer.head_v_dim).to(hidden.dtype), gate)
    return layer.out_proj(read.reshape(batch, length, layer.value_dim))


@cache
def _scripted() -> Any:
    """Compile the recurrence with TorchScript, which keeps its loop where a trace unrolls it."""
    return torch.jit.script(_recur)


def _recur(query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    """Run the delta rule token by token, and return what each query reads from the state.

    All tensors are (batch, tokens, heads, ...). The state maps each head's keys to its values. At
    each token it decays, and moves by `beta` towards mapping that token's key to its value.
    """
    state = key[:, 0].unsqueeze(-1) * value[:, 0].unsqueeze(-2) * 0
    reads = []
    for step in range(key.size(1)):
        state = state * decay[:, step].unsqueeze(-1).unsqueeze(-1)
        surprise = value[:, step].unsqueeze(-2) - key[:, step].unsqueeze(-2) @ state
        change = surprise * beta[:, step].unsqueeze(-1).unsqueeze(-1)
        state = state + key[:, step].unsqueeze(-1) * change
        reads.append(query[:, step].unsqueeze(-2) @ state)
    return torch.cat(reads, dim=2).transpose(1, 2)
