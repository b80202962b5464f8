"""Features from a vision transformer, whose attention is exported as one operator."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class TransformerStages(nn.Module):
    """The class token and the mean patch, from the last block and from three earlier ones.

    The earlier blocks see texture. The strongest patch of one keeps a small defect in view.
    """

    def __init__(self, backbone: Any, size: int) -> None:
        """The backbone is fitted to images of this size, or the nearest in whole patches."""
        super().__init__()
        patch = backbone.patch_embed.patch_size[0]
        side = math.ceil(size / patch) * patch
        self.resize = nn.Identity() if side == size else nn.Upsample((side, side), mode="bilinear")
        backbone.set_input_size((side, side))
        for block in backbone.blocks:
            if FusedAttention.can_replace(block.attn):
                block.attn = FusedAttention(block.attn)
        self.backbone = backbone
        self.early_features, self.final_features = backbone.embed_dim, 2 * backbone.embed_dim

    @staticmethod
    def can_read(backbone: Any) -> bool:
        return type(backbone).__name__ == "VisionTransformer" and backbone.cls_token is not None

    def forward(self, images: Tensor) -> Tensor:
        blocks = len(self.backbone.blocks)
        quarters = [math.ceil(blocks * quarter / 4) - 1 for quarter in (1, 2, 3, 4)]
        taken = sorted(set(quarters))
        found = self.backbone.forward_intermediates(
            self.resize(images),
            taken,
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        (early, _), (middle, _), *late = (found[taken.index(block)] for block in quarters)
        parts = [early.mean(1), middle.mean(1), middle.amax(1)]
        for patches, prefix in late:
            parts += [prefix[:, 0], patches.mean(1)]
        return torch.cat(parts, dim=1)


class FusedAttention(nn.Module):
    """Exports timm's attention as ONNX Runtime's own operator, which spares it the transposes."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.attention = attention

    @staticmethod
    def can_replace(attention: Any) -> bool:
        return type(attention).__name__ == "Attention" and isinstance(attention.q_norm, nn.Identity)

    def forward(self, tokens: Tensor, **options: object) -> Tensor:
        attention = self.attention
        if not torch.onnx.is_in_onnx_export():
            plain: Tensor = attention(tokens, **options)
            return plain
        query, key, value = attention.qkv(tokens).chunk(3, dim=2)
        mixed = torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention",
            (query, key, value),
            {"num_heads": attention.num_heads},
            dtype=query.dtype,
            shape=query.shape,
            version=1,
        )
        fused: Tensor = attention.proj(attention.norm(mixed))
        return fused
