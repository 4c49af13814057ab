"""Image models. All take channels-last RGB in 0..255 and normalise it themselves."""

from .checkpoints import CheckpointInfo, checkpoint_info, classifier_from_checkpoint
from .cifar_cnn import CifarCNN
from .classifier import feature_pyramid
from .densenet import DenseNet, DenseNet121, DenseNet161, DenseNet169
from .efficientnet import EfficientNet, EfficientNetB0, EfficientNetB1, EfficientNetB2, EfficientNetB3
from .googlenet import GoogLeNet
from .mobilenet_v2 import MobileNetV2
from .resnet import ResNet, ResNet8, ResNet18, ResNet20, ResNet32, ResNet34, ResNet50, ResNet56, ResNet101, ResNet152
from .resnext import ResNeXt, ResNeXt11, ResNeXt50, ResNeXt101
from .vgg import VGG16
from .vit import ViT, ViTB16, ViTB32, ViTL16, ViTL32

__all__ = [
    "VGG16",
    "CheckpointInfo",
    "CifarCNN",
    "DenseNet",
    "DenseNet121",
    "DenseNet161",
    "DenseNet169",
    "EfficientNet",
    "EfficientNetB0",
    "EfficientNetB1",
    "EfficientNetB2",
    "EfficientNetB3",
    "GoogLeNet",
    "MobileNetV2",
    "ResNeXt",
    "ResNeXt11",
    "ResNeXt50",
    "ResNeXt101",
    "ResNet",
    "ResNet8",
    "ResNet18",
    "ResNet20",
    "ResNet32",
    "ResNet34",
    "ResNet50",
    "ResNet56",
    "ResNet101",
    "ResNet152",
    "ViT",
    "ViTB16",
    "ViTB32",
    "ViTL16",
    "ViTL32",
    "checkpoint_info",
    "classifier_from_checkpoint",
    "feature_pyramid",
]
