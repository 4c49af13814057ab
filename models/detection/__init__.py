"""Object detectors. A model gives raw predictions, and `Detector(model).detect(images)` turns them into boxes."""

from .detector import Detector
from .efficientdet import EfficientDetD0, EfficientDetD1, EfficientDetD2, EfficientDetD3
from .mask_rcnn import MaskRCNN
from .retinanet import RetinaNet
from .ssd import SSD

__all__ = [
    "SSD",
    "Detector",
    "EfficientDetD0",
    "EfficientDetD1",
    "EfficientDetD2",
    "EfficientDetD3",
    "MaskRCNN",
    "RetinaNet",
]
