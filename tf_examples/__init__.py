"""One engine that trains Keras models on any device, alone or across ranks.

Names are imported on first use, so that `import tf_examples` does not start TensorFlow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tf_examples.errors import RunError, Stopped, UsageError

if TYPE_CHECKING:
    from tf_examples.api import evaluate, train
    from tf_examples.kernels import accelerate
    from tf_examples.tasks.base import Task

__version__ = "0.1.0"
__all__ = ["RunError", "Stopped", "Task", "UsageError", "accelerate", "evaluate", "train"]

_HOMES = {"train": ".api", "evaluate": ".api", "accelerate": ".kernels", "Task": ".tasks.base"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
