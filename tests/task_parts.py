"""Builds the parts of a task from its definition, for tests that look inside one."""

import functools
from pathlib import Path

import keras

from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.settings import UserObjects
from tf_examples.engine.setup.data import load_data
from tf_examples.models import create_model
from tf_examples.tasks.definition import Context


class TaskParts:
    """The recipe and the data, and on first use an untrained model, the pipeline, the task and the predictor."""

    def __init__(self, family, recipe="tiny", **flags):
        loaded = load_data(
            resolve(Options(model=family, recipe=recipe, **flags)), UserObjects(), Context(Path("cache"))
        )
        self.definition = loaded.definition
        self.recipe = loaded.recipe
        self.data = loaded.data

    @functools.cached_property
    def model(self):
        keras.utils.set_random_seed(0)
        arguments = self.definition.model_arguments(self.recipe, self.data.metadata) | self.recipe.model.arguments
        return create_model(self.recipe.model.name, **arguments)

    @functools.cached_property
    def pipeline(self):
        return self.definition.create_pipeline(self.recipe, self.data, self.model)

    @functools.cached_property
    def task(self):
        return self.definition.create_task(self.recipe, self.data, self.model)

    @functools.cached_property
    def predictor(self):
        return self.definition.create_predictor(self.recipe, self.data.metadata, self.model)
