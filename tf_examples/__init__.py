"""One engine that trains Keras models on any device, alone or across ranks.

Names are imported on first use, so that `import tf_examples` does not start TensorFlow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tf_examples.errors import RunError, Stopped, UsageError
from tf_examples.saved_models import import_models_with_keras

if TYPE_CHECKING:
    from tf_examples.api import evaluate, load, train
    from tf_examples.callbacks.base import Callback, Run
    from tf_examples.config.recipe import Recipe
    from tf_examples.config.section import Section
    from tf_examples.data.source import Splits
    from tf_examples.fit_api import fit
    from tf_examples.kernels import accelerate
    from tf_examples.loggers.base import Logger
    from tf_examples.loggers.settings import LoggerSettings
    from tf_examples.optimizers.schedules import RunLength, Schedule
    from tf_examples.optimizers.settings import OptimizerSettings
    from tf_examples.plugins import (
        register_logger,
        register_model,
        register_optimizer,
        register_reader,
        register_schedule,
        register_task,
    )
    from tf_examples.session import World, define_flags, init
    from tf_examples.tasks.base import Batch, Part, Rows, Scores, Task, Totals, weighted_sum
    from tf_examples.tasks.definition import TaskDefinition
    from tf_examples.tasks.particle_flow.simulation.generate import simulated_events
    from tf_examples.tasks.predictor import Predictor
    from tf_examples.train_result import TrainResult

__version__ = "0.5.0"
__all__ = [
    "Batch",
    "Callback",
    "Logger",
    "LoggerSettings",
    "OptimizerSettings",
    "Part",
    "Predictor",
    "Recipe",
    "Rows",
    "Run",
    "RunError",
    "RunLength",
    "Schedule",
    "Scores",
    "Section",
    "Splits",
    "Stopped",
    "Task",
    "TaskDefinition",
    "Totals",
    "TrainResult",
    "UsageError",
    "World",
    "accelerate",
    "define_flags",
    "evaluate",
    "fit",
    "init",
    "load",
    "register_logger",
    "register_model",
    "register_optimizer",
    "register_reader",
    "register_schedule",
    "register_task",
    "simulated_events",
    "train",
    "weighted_sum",
]

# The same names as above, under the module that defines them.
_NAMES_BY_MODULE = {
    "api": ("evaluate", "load", "train"),
    "callbacks.base": ("Callback", "Run"),
    "config.recipe": ("Recipe",),
    "config.section": ("Section",),
    "data.source": ("Splits",),
    "fit_api": ("fit",),
    "kernels": ("accelerate",),
    "loggers.base": ("Logger",),
    "loggers.settings": ("LoggerSettings",),
    "optimizers.schedules": ("RunLength", "Schedule"),
    "optimizers.settings": ("OptimizerSettings",),
    "plugins": tuple(name for name in __all__ if name.startswith("register_")),
    "session": ("World", "define_flags", "init"),
    "tasks.base": ("Batch", "Part", "Rows", "Scores", "Task", "Totals", "weighted_sum"),
    "tasks.definition": ("TaskDefinition",),
    "tasks.particle_flow.simulation.generate": ("simulated_events",),
    "tasks.predictor": ("Predictor",),
    "train_result": ("TrainResult",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return vars(importlib.import_module(f"{__name__}.{module}"))[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


import_models_with_keras()
