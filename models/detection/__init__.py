"""Object detectors. Each model gives its raw heads; `Detector(model).detect(images)` gives boxes."""

from .detector import Detector
from .mask_rcnn import MaskRCNN
from .one_stage import SSD, EfficientDetD0, EfficientDetD1, EfficientDetD2, EfficientDetD3, RetinaNet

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
