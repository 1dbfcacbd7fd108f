"""What a researcher might write for themselves."""

from torch import nn

from cineloop.methods.method import Wrapper


class Net(nn.Module):
    input_size = 32

    def __init__(self, width=6):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, width, 3, 2, 1), nn.Conv2d(width, width, 3, 1, 1)

    def forward(self, images):
        features = self.second(self.first(images).relu())
        return features.view(len(images), -1).view(features.shape)  # which fails on channels-last tensors


class Doubled(Wrapper):
    """Stops as Ctrl-C does, at the step `stop_at`."""

    stop_at = None

    def advance(self, step, steps):
        if step == self.stop_at:
            raise KeyboardInterrupt
        super().advance(step, steps)

    def loss(self, batch, ema):
        loss, curves = super().loss(batch, ema)
        return 2 * loss, curves | {"undoubled": loss}
