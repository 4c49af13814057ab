"""Models that give float32 logits for each pixel or voxel, at the input's size."""

from .segnet import SegNet
from .unet2d import UNet2D
from .unet3d import UNet3D
from .unet_industrial import UNetIndustrial

__all__ = ["SegNet", "UNet2D", "UNet3D", "UNetIndustrial"]
