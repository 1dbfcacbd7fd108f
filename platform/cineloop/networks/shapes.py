"""The sizes of network that a recipe can name."""

from typing import Any, Literal

from pydantic import BaseModel

from cineloop.networks.own import OwnShape

ShapeName = Literal["tiny", "slim", "small", "medium", "wide", "published"]


class ResNetShape(BaseModel, frozen=True):
    input_size: int
    stem_width: int
    stem_stride: int
    widths: tuple[int, ...]
    blocks: int
    norm_momentum: float = 0.1
    dropout: float = 0.0
    local_contrast: bool = False  # in place of the raw pixels


class PretrainedShape(BaseModel, frozen=True):
    input_size: int
    config: dict[str, Any]  # the transformers library's own, so that a saved model loads with no download


EncoderShape = ResNetShape | PretrainedShape | OwnShape

SHAPES = {
    "tiny": ResNetShape(input_size=56, stem_width=16, stem_stride=4, widths=(16, 32, 64), blocks=1),
    "slim": ResNetShape(
        input_size=56, stem_width=8, stem_stride=2, widths=(8, 16, 32, 64), blocks=1, local_contrast=True
    ),
    "small": ResNetShape(input_size=112, stem_width=32, stem_stride=4, widths=(32, 64, 128), blocks=1),
    "medium": ResNetShape(input_size=112, stem_width=64, stem_stride=4, widths=(64, 128, 256), blocks=2),
    "wide": ResNetShape(input_size=112, stem_width=16, stem_stride=1, widths=(32, 64, 128, 256), blocks=4),
}
SHAPES["published"] = SHAPES["wide"].model_copy(update={"norm_momentum": 0.001, "dropout": 0.2})
