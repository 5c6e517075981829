"""Backbones: an image becomes one summary token and patch tokens on their true grid."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cctlib.errors import InputError

# How timm's ViT, Swin, ConvNeXt and ResNet, and those that plug-ins add, name their blocks.
BLOCK_NAME = re.compile(r"(^|\.)(blocks|layer\d)\.\d+$")


class Tokens(NamedTuple):
    summary: Tensor  # (batch, dim)
    patches: Tensor  # (batch, rows, columns, dim)
    regions: Tensor | None = None  # whatever else a head's `encode` gives

    def map(self, change: Callable[[Tensor], Tensor]) -> "Tokens":
        regions = None if self.regions is None else change(self.regions)
        return Tokens(change(self.summary), change(self.patches), regions)

    def pooled(self, side: int | None) -> "Tokens":
        """Average the patches down to a grid of `side` x `side`."""
        if side is None:
            return self
        grid = self.patches.permute(0, 3, 1, 2)
        # MPS pools only grids that `side` divides.
        patches = F.adaptive_avg_pool2d(grid.cpu() if grid.is_mps else grid, side).to(grid.device)
        return self._replace(patches=patches.permute(0, 2, 3, 1))


class InputFormat(NamedTuple):
    """The images that a backbone of our own expects. There is a mean and a deviation a channel."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Backbone(nn.Module):
    """Maps images (batch, channels, height, width) to `Tokens` of width `dim`."""

    dim: int
    own_pooling = False  # the summary is neither a CLS token nor the plain mean of the patches
    any_size = True  # whether it takes images of other sizes than its own
    separable = False  # whether `apart` can keep each patch's pixels from the other patches
    revision = ""  # of its weights on the model hub
    _frozen: tuple[nn.Module, ...] = ()

    def finetune(self, blocks: Literal["none", "all"] | int) -> None:
        """Train nothing, everything, or the last `blocks` blocks and what follows them."""
        names, modules = zip(*self.named_modules(), strict=True)
        starts = [i for i, name in enumerate(names) if BLOCK_NAME.search(name)]
        if blocks == "all":
            first = 1  # the first module is the backbone itself
        elif blocks == "none":
            first = len(modules)
        elif 1 <= blocks <= len(starts):
            first = starts[-blocks]
        else:
            raise InputError(
                f"Cannot train the last {blocks} blocks of a backbone with {len(starts)}. "
                f"Choose 1 to {len(starts)}, 'none' or 'all'."
            )
        self.requires_grad_(blocks == "all")
        for module in modules[first:]:
            module.requires_grad_(True)
        self._frozen = modules[1:first]
        self.train(self.training)

    def repeated_blocks(self) -> list[nn.Module]:
        return [block for name, block in self.named_modules() if BLOCK_NAME.search(name)]

    def recompute_blocks(self) -> None:
        """Keep only each block's input, and redo the block in the backward pass."""
        for block in self.repeated_blocks():
            if not isinstance(block.forward, partial):
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def with_saliency(self, images: Tensor) -> tuple[Tokens, Tensor]:
        """Return the tokens, and how far each patch stands out: (batch, rows, columns)."""
        tokens = self(images)
        return tokens, (tokens.patches - tokens.patches.mean((1, 2), keepdim=True)).norm(dim=-1)

    def apart(self, images: Tensor, masks: Tensor) -> Tokens:
        """Encode groups of patches in one pass, so that no token sees another group's.

        `masks` (batch, groups, rows, columns) must not overlap. Each group gets its own summary,
        so the summaries are (batch, groups, dim).
        """
        raise NotImplementedError

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        for module in self._frozen:  # frozen batch norms must not drift, nor dropout fire
            module.training = False
        return self


class TimmBackbone(Backbone):
    """Any timm ViT, Swin, ConvNeXt or ResNet. A ViT's summary is what its classifier would read."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.dim = network.num_features
        self.any_size = getattr(network, "dynamic_img_size", not hasattr(network, "patch_embed"))
        # BEiT and EVA-02 average their patches, and SigLIP has an attention pool.
        pooling = getattr(network, "global_pool", "token")
        self.own_pooling = hasattr(network, "num_prefix_tokens") and pooling not in ("token", "")
        self.plain_vit = type(network).__name__ == "VisionTransformer" and network.has_class_token
        hybrid = self.plain_vit and hasattr(network.patch_embed, "backbone")
        self.separable = self.plain_vit and not (hybrid or self.own_pooling)

    def forward(self, images: Tensor) -> Tokens:
        network = self.network
        features = network.forward_features(images)
        if isinstance(features, Tensor) and features.ndim == 4:
            channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"
            patches = features if channels_last else features.permute(0, 2, 3, 1)
            summary = patches.mean((1, 2))
        else:  # a ViT: CLS and register tokens, then the patches
            patches = self._on_grid(features, images)
            if self.own_pooling:
                summary = network.forward_head(features, pre_logits=True)
            elif getattr(network, "cls_token", None) is not None:
                summary = features[:, 0]
            else:
                summary = patches.mean((1, 2))
        if not summary.shape[-1] == patches.shape[-1] == self.dim:
            raise self._refusal()
        return Tokens(summary, patches)

    def with_saliency(self, images: Tensor) -> tuple[Tokens, Tensor]:
        """Take a ViT's saliency from the CLS token's attention in the last block."""
        if not self.plain_vit:
            return super().with_saliency(images)
        attention = self.network.blocks[-1].attn
        kept: list[Tensor] = []
        with attention.qkv.register_forward_hook(lambda *call: kept.append(call[-1])):
            tokens = self(images)
        queries, keys, _ = kept[0].unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
        scores = (queries[:, :1] * keys).sum(-1) * attention.scale  # (batch, tokens, heads)
        weights = scores.softmax(1).mean(-1)[:, self.network.num_prefix_tokens :]
        return tokens, weights.unflatten(1, tokens.patches.shape[1:3])

    def apart(self, images: Tensor, masks: Tensor) -> Tokens:
        network = self.network
        groups = masks.shape[1]
        prefix = network.num_prefix_tokens  # each group gets its own CLS and register tokens
        tokens = network.norm_pre(network._pos_embed(network.patch_embed(images)))
        tokens = torch.cat([tokens[:, :prefix].repeat(1, groups, 1), tokens[:, prefix:]], 1)
        numbers = torch.arange(1, groups + 1, device=masks.device)
        patch_groups = (numbers[:, None] * masks.flatten(2)).sum(1)  # 0 for a patch in no group
        prefix_groups = numbers.repeat_interleave(prefix).expand(masks.shape[0], -1)
        group = torch.cat([prefix_groups, patch_groups], 1)
        barred = group[:, None, :, None] != group[:, None, None]
        bias = torch.zeros_like(barred, dtype=tokens.dtype).masked_fill(barred, -torch.inf)
        for block in network.blocks:
            tokens = block(tokens, attn_mask=bias)
        tokens = network.norm(tokens)
        summaries = tokens[:, : prefix * groups : prefix]
        return Tokens(summaries, tokens[:, prefix * groups :].unflatten(1, masks.shape[2:]))

    def _on_grid(self, features: Any, images: Tensor) -> Tensor:
        embedding = getattr(self.network, "patch_embed", None)
        prefix = getattr(self.network, "num_prefix_tokens", None)
        if prefix is None or not hasattr(embedding, "dynamic_feat_size"):
            raise self._refusal()
        grid = self.network.patch_embed.dynamic_feat_size(images.shape[-2:])
        if features.shape[1] != prefix + math.prod(grid):
            raise self._refusal()
        return features[:, prefix:].unflatten(1, grid)

    def _refusal(self) -> InputError:
        return InputError(
            f"cctlib cannot read a summary and a grid of patches from timm's "
            f"{type(self.network).__name__}. Use a ViT (DeiT, BEiT, EVA-02, SigLIP and DINOv2 are "
            "such), Swin, ConvNeXt or ResNet."
        )
