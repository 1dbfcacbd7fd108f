"""An encoder with one linear head."""

from torch import Tensor, nn

from cineloop.networks.own import OwnEncoder, OwnShape
from cineloop.networks.pretrained import PretrainedEncoder
from cineloop.networks.resnet import ResNet
from cineloop.networks.shapes import EncoderShape, ResNetShape


def build_encoder(shape: EncoderShape) -> ResNet | PretrainedEncoder | OwnEncoder:
    if isinstance(shape, OwnShape):
        return OwnEncoder(shape)
    return ResNet(shape) if isinstance(shape, ResNetShape) else PretrainedEncoder(shape)


class Classifier(nn.Module):
    """Grey images (batch, 1, size, size) in 0-1 to logits (batch, classes)."""

    def __init__(self, shape: EncoderShape, classes: int) -> None:
        super().__init__()
        self.encoder = build_encoder(shape)
        self.head = nn.Linear(self.encoder.channels, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images).mean((2, 3))).float()
