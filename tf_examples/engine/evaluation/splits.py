"""Which split a run is scored on while it trains, and which at its end."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tf_examples.data.source import Source, Stream
from tf_examples.engine.evaluation.evaluator import Evaluator, Scorer
from tf_examples.engine.evaluation.keras_metrics import KerasMetrics
from tf_examples.engine.setup.model import BuiltModel, build_for_other_split
from tf_examples.engine.setup.plan import evaluation_batch_size
from tf_examples.engine.step.trainer import Trainer


@dataclass(frozen=True)
class Evaluators:
    """The evaluators of a training run. They are one and the same, unless a part was held out to choose on.

    Attributes:
        during_training: Gives the curves, and the scores that callbacks see.
        final: Gives the result.
        may_choose: Whether the best checkpoint may be chosen by `during_training`, which a test split forbids.
    """

    during_training: Scorer
    final: Scorer
    may_choose: bool


def create_evaluators(trainer: Trainer, keras_metrics: KerasMetrics) -> Evaluators:
    """Return a run's evaluators. A Keras metric that cannot work is refused here, before training."""
    runtime = trainer.runtime
    loaded = trainer.data
    batch_size = evaluation_batch_size(trainer.recipe, runtime.strategy.replicas, trainer.plan.accumulation_steps)

    def evaluator_of(built: BuiltModel, split: Source | Stream) -> Scorer:
        if loaded.program.has_own_step:
            from tf_examples.engine.own_step.evaluator import OwnStepEvaluator

            return OwnStepEvaluator(built, split, batch_size, runtime)
        evaluator = Evaluator(built, split, batch_size, runtime, keras_metrics, trainer.state.averaged_weights())
        evaluator.check_keras_metrics()
        return evaluator

    final = evaluator_of(BuiltModel(trainer.model, trainer.pipeline, trainer.task), loaded.eval_split)
    if loaded.selection_split is None:
        # A run of format 1 has no part to choose on, and goes on as it was set up.
        chooses_anyway = bool(trainer.recipe.patience or trainer.recipe.best_metric)
        return Evaluators(final, final, may_choose=chooses_anyway or not loaded.data.eval_is_test)
    on_selection = dataclasses.replace(loaded, data=loaded.data.scoring_part_of_train(loaded.selection_split))
    built = runtime.together(lambda: build_for_other_split(on_selection, trainer.model, runtime))
    return Evaluators(evaluator_of(built, loaded.selection_split), final, may_choose=True)
