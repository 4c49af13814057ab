"""Gets a model's step ready: XLA, synchronised batch norm and fast paths. As in Keras, the step is then kept."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import keras

from tf_examples import private_apis
from tf_examples.engine.fit.arguments import FitSettings
from tf_examples.engine.fit.batches import Batch
from tf_examples.engine.fit.sources import Source
from tf_examples.engine.fit.step import Step
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.setup.model import kernel_target
from tf_examples.engine.sync_batch_norm import has_few_examples, synchronise
from tf_examples.errors import UsageError
from tf_examples.kernels.swap import swap_in_fast_paths

_ATTRIBUTE = "steps_of_tf_examples"


@dataclass
class _KeptSteps:
    """A model's latest training and test step, each with all that it was made from. Keras does not look inside."""

    steps: dict[bool, tuple[list[Any], Step]] = field(default_factory=dict)


def prepare_step(
    model: keras.Model, training: bool, source: Source, example: Batch, runtime: Runtime, settings: FitSettings
) -> Step:
    """Return the model's `train_step` or `test_step` for batches like `example`. All ranks call this together."""
    strategy = runtime.strategy
    if settings.jit == "on" and model.run_eagerly:
        raise everywhere(UsageError("jit is on, but the model was compiled with run_eagerly=True; drop one of them"))
    is_noisy = training and has_few_examples(strategy.exchange(example.rows)[0], strategy.replicas)
    must_build = training and settings.checkpoints is not None

    def made_from() -> list[Any]:
        with strategy.scope():
            objects = [private_apis.compilation_of(model), model.optimizer, private_apis.global_seed_generator()]
        trainable = [id(variable) for variable in model.trainable_variables]
        options = [settings.jit, settings.sync_batch_norm, is_noisy, must_build, model.jit_compile, model.run_eagerly]
        return [*objects, strategy, trainable, options, repr(source.layout), source.specs]

    kept = vars(model).setdefault(_ATTRIBUTE, _KeptSteps())
    if strategy.any(training not in kept.steps or kept.steps[training][0] != made_from()):
        step = Step(model, training, source, example, runtime, must_build)
        _choose_jit(step, model, runtime, settings)
        if training and strategy.replicas > 1:
            _synchronise_batch_norm(step, model, is_noisy, runtime, settings)
        if not step.jit:
            swap_in_fast_paths(model, kernel_target(runtime))
        kept.steps[training] = (made_from(), step)
    return kept.steps[training][1]


def _choose_jit(step: Step, model: keras.Model, runtime: Runtime, settings: FitSettings) -> None:
    """On a card, `compile` turns XLA on by itself. On a processor only the user does."""
    on_cpu = runtime.device.name == "cpu"
    follows_compile = settings.jit == "auto" and bool(model.jit_compile) and (on_cpu or runtime.device.jit_by_default)
    step.jit = settings.jit == "on" or follows_compile
    step.insists_on_jit = settings.jit == "on" or (follows_compile and on_cpu)


def _synchronise_batch_norm(
    step: Step, model: keras.Model, is_noisy: bool, runtime: Runtime, settings: FitSettings
) -> None:
    every_layer = settings.sync_batch_norm
    if every_layer is None:
        every_layer = is_noisy and not step.insists_on_jit
    if synchronise(model, runtime.strategy, every_layer):
        step.turn_off_jit("synchronised batch norm")
