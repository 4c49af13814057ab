"""Image models. All take channels-last RGB in 0..255 and normalise it themselves."""

from .cifar_cnn import CifarCNN
from .resnet import ResNet8, ResNet18, ResNet20, ResNet32, ResNet34, ResNet50, ResNet56, ResNet101, ResNet152

__all__ = [
    "CifarCNN",
    "ResNet8",
    "ResNet18",
    "ResNet20",
    "ResNet32",
    "ResNet34",
    "ResNet50",
    "ResNet56",
    "ResNet101",
    "ResNet152",
]
