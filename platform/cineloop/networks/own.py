"""A user's own `nn.Module`, under a last layer of ours."""

import copy
import hashlib
from contextlib import suppress
from typing import Self

import torch
from pydantic import BaseModel, PrivateAttr
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.errors import InputError
from cineloop.own_code import CODE_VARIABLE, Code, all_named


class OwnShape(BaseModel, frozen=True):
    """A stored model holds neither the code nor where to import it from, only what recognises it."""

    own_network: str  # its class, for messages
    structure: str
    input_size: int
    _code: Code | None = PrivateAttr(None)  # goes to the workers with it

    @classmethod
    def of(cls, code: Code, input_size: int) -> Self:
        """From a module, or from what makes one. Its own `input_size` comes first."""
        try:
            module = _made(code)
        except TypeError as error:
            raise InputError(f"Cannot make a network of {code!r}: {error}. Give one that needs no arguments.") from None
        size = getattr(module, "input_size", input_size)
        shape = cls(own_network=type(module).__name__, structure=_structure(module), input_size=size)
        shape._code = code
        return shape

    @property
    def output_size(self) -> int:
        return self.input_size

    def module(self) -> nn.Module:
        if self._code is not None:
            return _made(self._code)
        for code in all_named():
            with suppress(TypeError):  # a method, say
                if _structure(module := _made(code)) == self.structure:
                    return module
        raise InputError(
            f"This model runs on a user's own network, {self.own_network}, and nothing that you have named makes one "
            f"with the same layers. Install that code and set {CODE_VARIABLE}=MODULE:NAME, or in Python give it to "
            "load_model as `network`."
        )


class OwnEncoder(nn.Module):
    """Grey images (batch, 1, size, size) in 0-1 to feature maps. Plain features become maps of one pixel."""

    keeps_layout = True  # a user's `view` would fail on channels-last tensors

    def __init__(self, shape: OwnShape) -> None:
        super().__init__()
        self.body, self.input_size = shape.module(), shape.input_size
        try:
            with torch.no_grad():
                _, self.channels, _, _ = self.eval()(torch.zeros(2, 1, self.input_size, self.input_size)).shape
        except (RuntimeError, ValueError, AttributeError, TypeError) as error:
            raise InputError(
                f"{shape.own_network} failed on grey images (2, 1, {self.input_size}, {self.input_size}): {error}\n"
                "It must give (batch, features) or (batch, channels, height, width). Its `input_size` sets the size."
            ) from None
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.input_size:
            images = F.interpolate(images, self.input_size, mode="bilinear", antialias=True)
        features = self.body(images.clone(memory_format=torch.contiguous_format))
        return features[..., None, None] if features.ndim == 2 else features


def _made(code: Code) -> nn.Module:
    module = copy.deepcopy(code) if isinstance(code, nn.Module) else code()
    if not isinstance(module, nn.Module):
        raise TypeError(f"it gives a {type(module).__name__}, not an nn.Module")
    return module.cpu()


def _structure(module: nn.Module) -> str:
    layers = [(name, type(layer).__name__) for name, layer in module.named_modules()]
    sizes = [(name, *weight.shape) for name, weight in module.state_dict().items()]
    return hashlib.sha256(repr([layers, sizes]).encode()).hexdigest()[:16]
