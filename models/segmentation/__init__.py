"""Models that give float32 logits for each pixel or voxel, at the input's size."""

from .segnet import SegNet
from .unet2d import UNet2D, UNetIndustrial
from .unet3d import UNet3D

__all__ = ["SegNet", "UNet2D", "UNet3D", "UNetIndustrial"]
