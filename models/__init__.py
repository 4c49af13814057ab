"""Plain Keras 3 models, for any Keras back end.

Importing a family here registers it for `create_model`, and lets Keras load its saved `.keras` files.
"""

from .convert.known_checkpoints import list_checkpoints
from .convert.load_report import load_report
from .detection import (
    SSD,
    Detector,
    EfficientDetD0,
    EfficientDetD1,
    EfficientDetD2,
    EfficientDetD3,
    MaskRCNN,
    RetinaNet,
)
from .fields import (
    FieldNetwork,
    FrequencyEncoding,
    FusedMLP,
    HashGrid,
    IdentityEncoding,
    SphericalHarmonics,
    encoding_from_config,
    network_from_config,
)
from .generative import CycleGAN
from .language import GPT2, T5, Albert, Bert, DistilBert, Electra, Roberta, Transformer
from .lora import add_lora, merge_lora
from .physics import GnnDense, ParticleTransformer
from .recommendation import WideDeep
from .registry import create_model, list_models
from .segmentation import SegNet, UNet2D, UNet3D, UNetIndustrial
from .vision import (
    CifarCNN,
    DenseNet121,
    DenseNet161,
    DenseNet169,
    MobileNetV2,
    ResNet8,
    ResNet18,
    ResNet20,
    ResNet32,
    ResNet34,
    ResNet50,
    ResNet56,
    ResNet101,
    ResNet152,
    ResNeXt11,
    ResNeXt50,
    ResNeXt101,
    ViTB16,
    ViTB32,
    ViTL16,
    ViTL32,
)

__all__ = [
    "GPT2",
    "SSD",
    "T5",
    "Albert",
    "Bert",
    "CifarCNN",
    "CycleGAN",
    "DenseNet121",
    "DenseNet161",
    "DenseNet169",
    "Detector",
    "DistilBert",
    "EfficientDetD0",
    "EfficientDetD1",
    "EfficientDetD2",
    "EfficientDetD3",
    "Electra",
    "FieldNetwork",
    "FrequencyEncoding",
    "FusedMLP",
    "GnnDense",
    "HashGrid",
    "IdentityEncoding",
    "MaskRCNN",
    "MobileNetV2",
    "ParticleTransformer",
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
    "RetinaNet",
    "Roberta",
    "SegNet",
    "SphericalHarmonics",
    "Transformer",
    "UNet2D",
    "UNet3D",
    "UNetIndustrial",
    "ViTB16",
    "ViTB32",
    "ViTL16",
    "ViTL32",
    "WideDeep",
    "add_lora",
    "create_model",
    "encoding_from_config",
    "list_checkpoints",
    "list_models",
    "load_report",
    "merge_lora",
    "network_from_config",
]
