"""Gives a user's own `Task` the data, the input pipeline and the predictor of a built-in one."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

import keras

from tf_examples.config.recipe import Recipe
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Task
from tf_examples.tasks.definition import TaskData, TaskDefinition


def with_users_task(definition: TaskDefinition, task: Task | type[Task]) -> TaskDefinition:
    """Return `definition` with its losses and metrics replaced.

    Args:
        definition: The task whose other parts are kept.
        task: A `Task`, or its class. The constructor is passed `recipe` and `metadata` if it asks for them.
    """
    task_class = task if isinstance(task, type) else type(task)
    if not issubclass(task_class, Task):
        raise UsageError(f"the task {task!r} is not a subclass of tf_examples.Task")

    def create_task(recipe: Recipe, data: TaskData[Any], model: keras.Model) -> Task:
        if isinstance(task, Task):
            return task
        offered = {"recipe": recipe, "metadata": data.metadata}
        asked_for = inspect.signature(task_class).parameters
        return task_class(**{name: value for name, value in offered.items() if name in asked_for})

    return dataclasses.replace(definition, create_task=create_task)
