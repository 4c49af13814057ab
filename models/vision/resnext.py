"""ResNeXt (Xie et al., 2017): a bottleneck ResNet whose 3x3 convolutions are grouped, and twice as wide."""

from __future__ import annotations

from .presets import family, preset, renamed
from .resnet import ResNet

_32X4D = {"bottleneck": True, "width": 64, "groups": 32, "small_stem": False}
_SMALL = {"bottleneck": True, "width": 16, "groups": 4, "small_stem": True}

# By default ResNeXt-101, and with `weights` the one that they hold. It takes the arguments of `ResNet`.
ResNeXt = renamed(family("resnext", depths=(3, 4, 23, 3), groups=32, name="resnext101")(ResNet), "ResNeXt")
# ResNeXt-50 (32x4d), for 224 px. It takes the arguments of `ResNet`.
ResNeXt50 = preset(ResNeXt, "resnext50", "ResNeXt50", {"depths": (3, 4, 6, 3), **_32X4D})
# ResNeXt-101 (32x4d), for 224 px. It takes the arguments of `ResNet`.
ResNeXt101 = preset(ResNeXt, "resnext101", "ResNeXt101", {"depths": (3, 4, 23, 3), **_32X4D})
# A small ResNeXt for 32 px. It takes the arguments of `ResNet`.
ResNeXt11 = preset(ResNeXt, "resnext11", "ResNeXt11", {"depths": (1, 1, 1), **_SMALL}, num_classes=10)
