"""Scores a stored run, or a model with given weights."""

from __future__ import annotations

from typing import Any

from ..console import say
from ..recipes.base import Recipe
from . import checkpoints
from .assembly import Given, evaluation_batch_size, use_fast_paths
from .evaluation import Evaluator
from .journal import describe
from .loading import load
from .memory import advice_on_memory
from .result import make_result
from .runtime import Runtime
from .state import model_variables


def evaluate(recipe: Recipe, given: Given, runtime: Runtime) -> dict[str, Any]:
    with runtime.watched(), advice_on_memory(runtime):
        runtime.watchdog.expect("loading the data and the model")
        loaded = runtime.together(lambda: load(recipe, given, runtime))
        opened, model = loaded.opened, loaded.model
        weights = checkpoints.checksum({name: weight.numpy() for name, weight in model_variables(model).items()})
        runtime.require_same("data or weights", {"data": opened.record["data"]["eval"], "weights": weights})
        use_fast_paths(model, runtime)
        assert opened.splits.eval is not None
        size = runtime.options.per_device_batch_size or evaluation_batch_size(recipe, runtime)
        evaluator = Evaluator(model, opened.task, opened.splits.eval, size, runtime)
        evaluation = evaluator.run(f"of {recipe.model.name}")
        say(f"{evaluation.examples:,} examples: {describe(evaluation.metrics)}")
        evaluator.report(None)
        speed = evaluation.examples_per_second
        return make_result(runtime, recipe, evaluation.metrics, evaluation.examples, loaded.step, speed)
