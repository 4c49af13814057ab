"""Plain Keras 3 models, for any Keras back end.

Importing a family, in its domain's `__init__`, registers it and lets Keras load its saved `.keras` files.
"""

from .detection import *
from .fields import *
from .generative import *
from .language import *
from .physics import *
from .recommendation import *
from .registry import create_model as create_model
from .registry import list_models as list_models
from .segmentation import *
from .vision import *
