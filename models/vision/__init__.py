"""Image models. All take channels-last RGB in 0..255 and normalise it themselves."""

from .cifar_cnn import CifarCNN
from .densenet import DenseNet121, DenseNet161, DenseNet169
from .mobilenet_v2 import MobileNetV2
from .resnet import ResNet8, ResNet18, ResNet20, ResNet32, ResNet34, ResNet50, ResNet56, ResNet101, ResNet152
from .resnext import ResNeXt11, ResNeXt50, ResNeXt101
from .vit import ViTB16, ViTB32, ViTL16, ViTL32

__all__ = [
    "CifarCNN",
    "DenseNet121",
    "DenseNet161",
    "DenseNet169",
    "MobileNetV2",
    "ResNeXt11",
    "ResNeXt50",
    "ResNeXt101",
    "ResNet8",
    "ResNet18",
    "ResNet20",
    "ResNet32",
    "ResNet34",
    "ResNet50",
    "ResNet56",
    "ResNet101",
    "ResNet152",
    "ViTB16",
    "ViTB32",
    "ViTL16",
    "ViTL32",
]
