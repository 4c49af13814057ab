"""The `evaluate` command: scores a stored run, or a model with given weights."""

from __future__ import annotations

from typing import Any

from tf_examples.callbacks.progress import describe_metrics
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.console import say
from tf_examples.engine.checkpoint.files import weights_checksum
from tf_examples.engine.evaluation.evaluator import Evaluator, Scorer
from tf_examples.engine.evaluation.keras_metrics import metrics_of
from tf_examples.engine.result import counts_for_result, describe_skipped, make_result
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.memory import CHECKING_DATA, advice_on_memory
from tf_examples.engine.setup.model import use_fast_paths
from tf_examples.engine.setup.plan import evaluation_batch_size
from tf_examples.engine.setup.program import runtime_for
from tf_examples.inference.loading import ModelWithData, load_with_data


def evaluate(recipe: Recipe, user: UserObjects, settings: RunSettings, runtime: Runtime) -> dict[str, Any]:
    """Score the evaluation split, and return the result object."""
    with runtime.watched(), advice_on_memory(runtime):
        runtime.watchdog.expect(CHECKING_DATA)
        loaded = runtime.together(lambda: load_with_data(recipe, user, settings, runtime))
        recipe = loaded.data.recipe
        model = loaded.built.model
        runtime.require_same("data or weights", {"data": loaded.data.record.eval, "weights": weights_checksum(model)})
        runtime = runtime_for(model, recipe, runtime)
        use_fast_paths(model, runtime)

        default_batch_size = evaluation_batch_size(recipe, runtime.strategy.replicas, recipe.accumulation_steps)
        batch_size = settings.per_device_batch_size or default_batch_size
        evaluation = _evaluator(loaded, batch_size, runtime).run(f"of {recipe.model.name}")
        say(f"{evaluation.examples:,} examples: {describe_metrics(evaluation.metrics)}")
        skipped = loaded.data.data.skipped
        if any(skipped.values()):
            say(f"skipped: {describe_skipped(skipped)}")
        if evaluation.totals:
            loaded.built.task.report(evaluation.totals, None)
        speed = evaluation.examples_per_second
        result = make_result(runtime, recipe.dtype, evaluation.metrics, evaluation.examples, loaded.step, speed)
        return result | counts_for_result(skipped)


def _evaluator(loaded: ModelWithData, batch_size: int, runtime: Runtime) -> Scorer:
    program = loaded.data.program
    if program.has_own_step:
        from tf_examples.engine.own_step.evaluator import OwnStepEvaluator

        return OwnStepEvaluator(loaded.built, loaded.data.eval_split, batch_size, runtime)
    return Evaluator(loaded.built, loaded.data.eval_split, batch_size, runtime, metrics_of(program, loaded.built.task))
