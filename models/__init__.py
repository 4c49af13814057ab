"""Plain Keras 3 models, for any Keras back end.

Importing a family here registers it, and lets Keras load its saved `.keras` files.
"""

from .registry import create_model as create_model
from .registry import list_models as list_models
from .vision.cifar_cnn import CifarCNN as CifarCNN
from .vision.resnet import ResNet8 as ResNet8
from .vision.resnet import ResNet18 as ResNet18
from .vision.resnet import ResNet20 as ResNet20
from .vision.resnet import ResNet32 as ResNet32
from .vision.resnet import ResNet34 as ResNet34
from .vision.resnet import ResNet50 as ResNet50
from .vision.resnet import ResNet56 as ResNet56
from .vision.resnet import ResNet101 as ResNet101
from .vision.resnet import ResNet152 as ResNet152
