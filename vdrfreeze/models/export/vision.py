"""Defines the vision graphs, which give one row for each image token.

transformers' own towers branch on their input, and a trace would keep only the branch it took.
"""

from typing import Any, NamedTuple

import torch

from vdrfreeze.models.export import attention


class Tower(torch.nn.Module):
    """Wraps SigLIP's image tower or its text tower, to give only the pooled vector."""

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, inputs: Any) -> Any:
        """Return (batch, width) for a batch of images or of token ids."""
        return self.tower(inputs).pooler_output.float()


class Tiles(torch.nn.Module):
    """Runs the vision tower and connector of PaliGemma, Idefics3 or ModernVBert on square tiles.

    Every tile is a full square, so it needs no mask and takes the position table as it is.
    """

    def __init__(self, tower: Any, connector: Any) -> None:
        super().__init__()
        self.tower = getattr(tower, "vision_model", tower)
        self.connector = connector

    def forward(self, pixel_values: Any) -> Any:
        """Turn (tiles, 3, side, side) pixels into (image tokens, width) rows, tile by tile."""
        embeddings = self.tower.embeddings
        hidden = embeddings.patch_embedding(pixel_values).flatten(2).transpose(1, 2)
        hidden = self.tower.encoder(inputs_embeds=hidden + embeddings.position_embedding.weight)
        rows = self.connector(self.tower.post_layernorm(hidden.last_hidden_state))
        return rows.flatten(0, 1).float()


class Windows(NamedTuple):
    """Lays Qwen2.5's patches out in square windows. Those at an image's edge have empty slots."""

    patches: Any  # (windows, slots): the patch in each slot, or the first one in an empty slot
    bias: Any  # (windows, 1, slots, slots): the mask that hides the empty slots
    slots: Any  # (patches): where each patch lies, counting through the windows


class Patches(torch.nn.Module):
    """Runs Qwen's vision tower on the patches of one image of any shape."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, pixel_values: Any, patch_cells: Any) -> Any:
        """Return a row for each image token, with any DeepStack features side by side in it.

        `pixel_values` has one flattened patch a row, and `patch_cells` that patch's row and column.
        """
        visual = self.visual
        projection = visual.patch_embed.proj
        hidden = torch.nn.functional.linear(
            pixel_values, projection.weight.flatten(1), projection.bias
        )
        if hasattr(visual, "pos_embed"):
            hidden = hidden + self._position_embeddings(patch_cells).to(hidden.dtype)
        cos, sin = visual.rotary_emb(hidden, patch_cells)
        windows = (
            self._windows(patch_cells, hidden.dtype) if hasattr(visual, "window_size") else None
        )
        # Qwen3's DeepStack features, which are added to the first layers of the language model.
        deepstack: list[Any] = []
        for index, block in enumerate(visual.blocks):
            is_windowed = windows is not None and index not in visual.fullatt_block_indexes
            within = windows if is_windowed else None
            hidden = hidden + _attend(block.attn, block.norm1(hidden), cos, sin, within)
            hidden = hidden + block.mlp(block.norm2(hidden))
            if index in getattr(visual, "deepstack_visual_indexes", ()):
                deepstack.append(visual.deepstack_merger_list[len(deepstack)](hidden))
        return torch.cat([visual.merger(hidden), *deepstack], dim=1).float()

    def _windows(self, cells: Any, dtype: Any) -> Windows:
        """Group the patches by window, so that a batch of small attentions can cover them."""
        merge = self.visual.spatial_merge_size
        side = self.visual.window_size // self.visual.patch_size // merge * merge
        size = side * side
        row, column = (cells // side).T
        window = row * (column.max() + 1) + column
        slots = window * size + cells[:, 0] % side * side + cells[:, 1] % side
        empty = torch.arange((window.max() + 1) * size) * 0 - 1
        patches = empty.scatter(0, slots, torch.arange(cells.shape[0])).reshape(-1, size)
        blocked = (patches < 0).to(dtype) * (torch.finfo(dtype).min / 2)
        return Windows(patches.clamp(min=0), blocked[:, None, None].repeat(1, 1, size, 1), slots)

    def _position_embeddings(self, cells: Any) -> Any:
        """Stretch Qwen3's square table of positions over the grid, bilinearly."""
        side = self.visual.num_grid_per_side
        coordinates = cells.float() * (side - 1) / cells.float().amax(dim=0).clamp(min=1)
        low = coordinates.floor()
        # The table's entries on either side of each coordinate, with their weights.
        taps = [(low, 1 - (coordinates - low)), ((low + 1).clamp(max=side - 1), coordinates - low)]
        return sum(
            self.visual.pos_embed((row[:, 0] * side + column[:, 1]).long())
            * (row_weight[:, :1] * column_weight[:, 1:])
            for row, row_weight in taps
            for column, column_weight in taps
        )


def _attend(layer: Any, hidden: Any, cos: Any, sin: Any, windows: Windows | None) -> Any:
    """Apply a Qwen vision block's self-attention, to the whole image or within each window."""
    heads = layer.num_heads
    width = layer.head_dim
    query, key, value = layer.qkv(hidden).split(heads * width, dim=-1)

    def rotate(x: Any) -> Any:
        x = x.reshape(-1, heads, width)
        halves = torch.cat([-x[..., width // 2 :], x[..., : width // 2]], dim=-1)
        return (x.float() * cos[:, None] + halves.float() * sin[:, None]).to(x.dtype).flatten(1)

    inputs = (rotate(query), rotate(key), value)
    if windows is None:
        query, key, value = (x[None] for x in inputs)
        return layer.proj(attention.attend(query, key, value, heads, width**-0.5)[0])
    query, key, value = (x[windows.patches] for x in inputs)
    attended = attention.attend(query, key, value, heads, width**-0.5, windows.bias)
    return layer.proj(attended.reshape(-1, heads * width)[windows.slots])
