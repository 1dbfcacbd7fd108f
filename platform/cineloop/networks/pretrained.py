"""An image encoder from the transformers library, which is the extra `pretrained`."""

import inspect
import math
import os
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.errors import InputError
from cineloop.networks.shapes import PretrainedShape

IMAGENET_MEAN, IMAGENET_STD = 0.449, 0.226  # over the three colours


class PretrainedEncoder(nn.Module):
    """Grey images (batch, 1, size, size) in 0-1 to feature maps. Its weights are random until some are loaded."""

    def __init__(self, shape: PretrainedShape) -> None:
        super().__init__()
        library = _transformers()
        config = library.AutoConfig.for_model(**shape.config)
        # Named here, because a configuration may otherwise ask for attention code from the network.
        self.body = library.AutoModel.from_config(config, attn_implementation="eager", trust_remote_code=False).float()
        resizes = "interpolate_pos_encoding" in inspect.signature(self.body.forward).parameters
        self.input_size, self._options = shape.input_size, {"interpolate_pos_encoding": True} if resizes else {}
        with torch.no_grad():
            self.channels = self.eval()(torch.zeros(1, 1, self.input_size, self.input_size)).shape[1]
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.input_size:
            images = F.adaptive_avg_pool2d(images, self.input_size)
        colour = ((images - IMAGENET_MEAN) / IMAGENET_STD).expand(-1, 3, -1, -1)
        features = self.body(pixel_values=colour, **self._options).last_hidden_state
        if features.ndim == 4:
            return features
        side = math.isqrt(features.shape[1])  # a transformer's patches follow its few other tokens
        return features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


def read_pretrained(name: str, input_size: int) -> tuple[PretrainedShape, PretrainedEncoder]:
    """From a folder, or by its name on the Hugging Face hub. Only safetensors are read, and no code is run."""
    library = _transformers()
    try:
        body = library.AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
        config = {key: value for key, value in body.config.to_diff_dict().items() if "label" not in key}
        shape = PretrainedShape(input_size=input_size, config=config)
        encoder = PretrainedEncoder(shape)
        encoder.body.load_state_dict(body.state_dict())
    except (OSError, ValueError, TypeError, AttributeError, ImportError, RuntimeError) as error:
        raise InputError(
            f"Cannot start from {name}: {str(error).strip().splitlines()[0]}\nGive a cineloop model, or the name or "
            "folder of an image encoder with safetensors weights, such as microsoft/resnet-50."
        ) from None
    return shape, encoder


def _transformers() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import transformers
    except ImportError:
        raise InputError(
            "A pretrained encoder needs an extra. In cineloop's checkout: pip install '.[pretrained]'"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
