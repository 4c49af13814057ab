"""Scores a stored run, or a model with given weights."""

from __future__ import annotations

from typing import Any

from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.engine import checkpoints
from tf_examples.engine.assembly import Given, evaluation_batch_size, use_fast_paths
from tf_examples.engine.evaluation import Evaluator
from tf_examples.engine.journal import describe
from tf_examples.engine.loading import load
from tf_examples.engine.memory import advice_on_memory
from tf_examples.engine.result import make_result
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.state import model_variables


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
