"""Writes a run's record, so that it never states what was not run."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tf_examples import __version__
from tf_examples.config.families import family_named
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.config.stored import write_recipe_file
from tf_examples.config.trees import Tree
from tf_examples.console import say
from tf_examples.engine.checkpoint.resume import EarlierRun
from tf_examples.engine.checkpoint.run_folder import RunFolder
from tf_examples.engine.checkpoint.saver import Saver
from tf_examples.engine.checkpoint.user_code import IS_COMPILED, describe_user_code
from tf_examples.engine.evaluation.evaluator import Evaluation
from tf_examples.engine.setup.model import with_checkpoints_arguments
from tf_examples.engine.setup.weights_report import describe_weights
from tf_examples.engine.step.trainer import Trainer
from tf_examples.files import write_json

# What `run.earlier` keeps of each stretch of a resumed run.
_NOTES_OF_A_STRETCH = ("first_step", "total_steps", "device", "strategy", "replicas", "changes")


class RunRecord:
    """The files that describe one call of `train`. Only rank 0 calls `begin` and `finish`.

    Attributes:
        recipe: The recipe as it is run.
        user_code: A description of the user's own model, loss and task.
        has_new_eval_data: Whether the evaluation split differs from that of the earlier run.
    """

    def __init__(
        self, trainer: Trainer, user: UserObjects, settings: RunSettings, folder: RunFolder, earlier: EarlierRun | None
    ) -> None:
        self.folder = folder
        self.earlier = earlier
        self.recipe = recipe_as_run(trainer)
        has_own_model = family_named(self.recipe.family).is_users_own
        follows_compile = earlier is None or IS_COMPILED in earlier.user_code
        self.user_code = describe_user_code(
            trainer.model if has_own_model else None,
            trainer.task if user.task else None,
            user.loss,
            trainer.data.program if follows_compile else None,
        )
        self._trainer = trainer
        self._settings = settings
        self.has_new_eval_data = earlier is not None and earlier.data.eval != trainer.data.record.eval

    def begin(self, saver: Saver, changes: list[str]) -> None:
        """Write the settings and the data's record, once the checkpoint is restored. `changes` are those allowed."""
        folder = self.folder
        with saver.writing(folder.config):
            # Before the new data is recorded, so that a kill in between cannot leave the old score standing.
            if self.has_new_eval_data:
                say("the evaluation data has changed, so the best score starts anew")
                folder.checkpoints.retire_best(self._trainer.state.progress.step)
            if self.earlier and (self.is_finished() or self._has_no_step_left()):
                self._record_new_eval_data(self.earlier)
                return
            folder.result.unlink(missing_ok=True)
            if not self.earlier:
                folder.checkpoints.best.unlink(missing_ok=True)
            self._write_data_record()
            if self.user_code:
                write_json(folder.user_code, self.user_code)
            if self.recipe.model.weights and not self.earlier:
                write_json(folder.load_report, describe_weights(self._trainer.model, self.recipe.model.weights))
            write_recipe_file(folder.config, self.recipe, self._notes(changes))

    def finish(self, saver: Saver, evaluation: Evaluation, result: dict[str, Any]) -> None:
        """Write the final model, the task's pictures and the result. A run that was only rescored is left alone."""
        assert evaluation.totals is not None
        folder = self.folder
        if folder.result.exists():
            self._trainer.task.report(evaluation.totals, None)
            return
        with saver.writing(f"the model into {folder.path}"):
            folder.save_model(self._trainer.model)
            self._trainer.task.report(evaluation.totals, folder.path)
            write_json(folder.result, result)
        say(f"saved in {folder.path}")

    def is_finished(self) -> bool:
        """Return whether the restored run has ended, at its last step or early, and is not being given more to do."""
        earlier = self.earlier
        if not (earlier and earlier.result and earlier.result.get("step") == self._trainer.state.progress.step):
            return False
        is_longer = self._trainer.plan.total_steps > earlier.notes.get("total_steps", 0)
        stops_otherwise = self.has_new_eval_data or self.recipe.patience != earlier.recipe["patience"]
        return self._has_no_step_left() or not (is_longer or stops_otherwise)

    def _has_no_step_left(self) -> bool:
        return self._trainer.state.progress.step >= self._trainer.plan.total_steps

    def _record_new_eval_data(self, earlier: EarlierRun) -> None:
        """Nothing is trained, so of the settings given now only the place of new evaluation data is true."""
        if not self.has_new_eval_data:
            return
        self.folder.result.unlink(missing_ok=True)
        self._write_data_record()
        recipe = self.recipe.from_tree(earlier.recipe | {"data": self.recipe.data.model_dump()})
        write_recipe_file(self.folder.config, recipe, earlier.notes)

    def _write_data_record(self) -> None:
        loaded = self._trainer.data
        self.folder.write_data_record(loaded.record, loaded.data.metadata.save_assets)
        self.folder.write_trained_examples(loaded.trained)

    def _notes(self, changes: list[str]) -> Tree:
        """The `run` section of `config.yaml`."""
        trainer = self._trainer
        plan = trainer.plan
        runtime = trainer.runtime
        notes = {
            "first_step": trainer.state.progress.step,
            "total_steps": plan.total_steps,
            "parameters": trainer.model.count_params(),
            "train_examples": len(trainer.data.train_split),
            "steps_per_epoch": plan.order.steps_per_epoch,
            "peak_rate": plan.peak_rate(trainer.state.parts[0].settings),
            "device": runtime.device.name,
            "strategy": runtime.strategy.name,
            "replicas": runtime.strategy.replicas,
            "per_device_batch_size": self._settings.per_device_batch_size,
            "synchronized_batch_norm": trainer.synchronizes_batch_norm,
            "jit": runtime.jit,
            "deterministic": runtime.deterministic,
            "plugins": list(self._settings.plugins),
            "versions": {"tf-examples": __version__, "tensorflow": tf.__version__, "keras": keras.__version__},
        }
        if self.earlier:
            stored = self.earlier.notes
            stretch = {key: stored[key] for key in _NOTES_OF_A_STRETCH if key in stored}
            notes |= {"changes": changes, "earlier": [*stored.get("earlier", ()), stretch]}
        return notes


def recipe_as_run(trainer: Trainer) -> Recipe:
    """Return the recipe with what was decided from the checkpoint and the free memory, so that it repeats this run."""
    recipe = with_checkpoints_arguments(trainer.recipe, trainer.model)
    return recipe.with_changes({"accumulation_steps": trainer.plan.accumulation_steps})
