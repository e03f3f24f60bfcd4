"""The vision graphs, which give one row for each image token.

The libraries' own towers branch on their input, and a trace would freeze the branch that it took.
"""

from typing import Any

import torch


class Tower(torch.nn.Module):
    """One of SigLIP's two."""

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, inputs: Any) -> Any:
        return self.tower(inputs).pooler_output.float()


class Tiles(torch.nn.Module):
    """Every tile is a full square, so it needs no mask and takes the position table as it is."""

    def __init__(self, tower: Any, connector: Any) -> None:
        super().__init__()
        self.tower, self.connector = getattr(tower, "vision_model", tower), connector

    def forward(self, pixel_values: Any) -> Any:
        embeddings = self.tower.embeddings
        hidden = embeddings.patch_embedding(pixel_values).flatten(2).transpose(1, 2)
        hidden = self.tower.encoder(inputs_embeds=hidden + embeddings.position_embedding.weight)
        rows = self.connector(self.tower.post_layernorm(hidden.last_hidden_state))
        return rows.flatten(0, 1).float()


class Patches(torch.nn.Module):
    """Qwen's tower, for one image of any shape. `patch_cells` has each patch's row and column."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, pixel_values: Any, patch_cells: Any) -> Any:
        visual, projection = self.visual, self.visual.patch_embed.proj
        hidden = torch.nn.functional.linear(
            pixel_values, projection.weight.flatten(1), projection.bias
        )
        if hasattr(visual, "pos_embed"):
            hidden = hidden + self._interpolated(patch_cells).to(hidden.dtype)
        cos, sin = visual.rotary_emb(hidden, patch_cells)
        windows = self._windows(patch_cells) if hasattr(visual, "window_size") else None
        deep: list[
            Any
        ] = []  # Qwen3's DeepStack, which joins the first layers of the language model
        for number, block in enumerate(visual.blocks):
            is_windowed = windows is not None and number not in visual.fullatt_block_indexes
            visible = windows if is_windowed else None
            hidden = hidden + _attend(block.attn, block.norm1(hidden), cos, sin, visible)
            hidden = hidden + block.mlp(block.norm2(hidden))
            if number in getattr(visual, "deepstack_visual_indexes", ()):
                deep.append(visual.deepstack_merger_list[len(deep)](hidden))
        return torch.cat([visual.merger(hidden), *deep], dim=1).float()

    def _windows(self, cells: Any) -> Any:
        """Qwen2.5's patches see those of their own window. A mask saves reordering them."""
        merge = self.visual.spatial_merge_size
        row, column = (
            cells // (self.visual.window_size // self.visual.patch_size // merge * merge)
        ).T
        return (row[:, None] == row) & (column[:, None] == column)

    def _interpolated(self, cells: Any) -> Any:
        """Stretch Qwen3's square table of positions over the grid, bilinearly."""
        side = self.visual.num_grid_per_side
        places = cells.float() * (side - 1) / cells.float().amax(dim=0).clamp(min=1)
        low = places.floor()
        taps = [(low, 1 - (places - low)), ((low + 1).clamp(max=side - 1), places - low)]
        return sum(
            self.visual.pos_embed((row[:, 0] * side + column[:, 1]).long()) * (a[:, :1] * b[:, 1:])
            for row, a in taps
            for column, b in taps
        )


def _attend(attention: Any, hidden: Any, cos: Any, sin: Any, visible: Any) -> Any:
    heads, width = attention.num_heads, attention.head_dim
    query, key, value = attention.qkv(hidden).reshape(-1, 3, heads, width).permute(1, 2, 0, 3)

    def turned(x: Any) -> Any:
        halves = torch.cat([-x[..., width // 2 :], x[..., : width // 2]], dim=-1)
        return (x.float() * cos + halves.float() * sin).to(x.dtype)

    scores = (turned(query) * width**-0.5) @ turned(key).transpose(1, 2)
    if visible is not None:
        scores = scores.masked_fill(~visible, torch.finfo(scores.dtype).min)
    return attention.proj((scores.softmax(dim=-1) @ value).transpose(0, 1).flatten(1))
