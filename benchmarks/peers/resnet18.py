"""ResNet-18 for grey images, with the names of timm's weights. torchvision does not import beside every PyTorch."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

WIDTHS = (64, 64, 128, 256, 512)


class ResNet18(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for number, (inputs, outputs) in enumerate(pairwise(WIDTHS), 1):
            self.add_module(f"layer{number}", nn.Sequential(_Block(inputs, outputs), _Block(outputs, outputs)))
        self.fc = nn.Linear(WIDTHS[-1], classes)

    def load_imagenet(self) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)
        self.load_state_dict(weights | self.fc.state_dict(prefix="fc."))

    def forward(self, images: Tensor) -> Tensor:
        features = F.max_pool2d(self.bn1(self.conv1((images - 0.449) / 0.226)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(features)))).mean((2, 3)))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        narrowing = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*narrowing) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return branch.add_(self.downsample(features)).relu_()
