"""The training loop. Every decision in it comes from reduced values, so all ranks take it together.

It reads as if it took one step at a time. In fact the device runs ahead to the next step at which something is due
(pacing.py), and the loop then goes through those steps' results.
"""

from __future__ import annotations

import bisect
import math
import signal
import time
from collections.abc import Callable, Sequence

from tf_examples.callbacks.base import Callback, Logs, Run, overrides_any
from tf_examples.callbacks.history import History
from tf_examples.callbacks.progress import ProgressBar, describe_metrics
from tf_examples.console import say, warn
from tf_examples.engine.checkpoint.files import weights_checksum
from tf_examples.engine.checkpoint.saver import Saver
from tf_examples.engine.evaluation.best import BestTracker
from tf_examples.engine.evaluation.evaluator import Evaluation
from tf_examples.engine.evaluation.splits import Evaluators
from tf_examples.engine.meters import Means, Throughput
from tf_examples.engine.pacing import Pacer, Votes
from tf_examples.engine.runtime import everywhere
from tf_examples.engine.signals import stop_requests
from tf_examples.engine.step.results import StepResult
from tf_examples.engine.step.trainer import Trainer
from tf_examples.errors import Diverged, Failure, Stopped, UsageError
from tf_examples.loggers.base import Logger
from tf_examples.loggers.jsonl import JsonLinesLogger
from tf_examples.loggers.tensorboard import TensorBoardLogger

# So many steps that are not finite are tolerated in any run, however short.
_TOLERATED_STEPS = 2
_ADVICE = "Check the data, or start a new run with a lower --learning_rate"


class Loop:
    """Trains to the end of the plan, evaluating, saving and calling the callbacks on the way.

    Args:
        trainer: Takes the steps.
        evaluators: Score the model.
        saver: Writes the checkpoints.
        best: Decides which evaluation is the best.
        run: What the callbacks are shown.
        callbacks: This rank's callbacks.
        has_users_callbacks: Whether any rank has a callback of the user's. Then every epoch ends on an evaluation,
            as under `fit`, and the ranks tell each other what their callbacks asked for.

    Attributes:
        throughput: The speed of the training steps.
    """

    def __init__(
        self,
        trainer: Trainer,
        evaluators: Evaluators,
        saver: Saver,
        best: BestTracker,
        run: Run,
        callbacks: Sequence[Callback],
        has_users_callbacks: bool,
    ) -> None:
        self.throughput = Throughput()
        self._trainer = trainer
        self._evaluators = evaluators
        self._saver = saver
        self._best = best
        self._run = run
        self._callbacks = list(callbacks)
        self._has_users_callbacks = has_users_callbacks
        self._plan = trainer.plan
        self._recipe = trainer.recipe
        self._runtime = trainer.runtime
        self._progress = trainer.state.progress
        self._watches_steps = self._runtime.strategy.any(any(callback.watches_steps for callback in callbacks))
        self._watches_epochs = self._runtime.strategy.any(has_users_callbacks or any(map(_watches_epochs, callbacks)))
        self._pacer = Pacer(trainer, self._watches_steps, self._votes, self._show_steps)
        self._since_log = Means()
        self._saved_at = time.monotonic()
        # The evaluation of the present weights, if there has been one.
        self._evaluation: Evaluation | None = None

    def run(self) -> Evaluation:
        """Train, and return the evaluation of the final weights."""
        with stop_requests(self._on_signal) as self._stop_signal:
            try:
                return self._train()
            except Stopped:
                self._saver.save()
                step = self._progress.step
                path = self._saver.checkpoints.path(step)
                raise Stopped(f"stopped at step {step}, saved in {path}; run again to resume") from None

    def score_again(self) -> Evaluation:
        """Return the evaluation of the final weights, without calling any callback."""
        evaluation = self._evaluators.final.run("of the final weights")
        say(f"the final weights: {describe_metrics(evaluation.metrics)}")
        return evaluation

    def _train(self) -> Evaluation:
        self._runtime.together(lambda: self._call_each(lambda callback: callback.on_train_begin(self._run)))
        self._follow_callbacks()
        # A run that was killed between a checkpoint and its evaluation must not miss that evaluation.
        if self._progress.step and (self._is_finished() or self._is_due(self._plan.eval_steps)):
            self._evaluate()

        epoch_logs: Logs = {}
        if not self._is_finished():
            with self._trainer:
                while not self._is_finished():
                    epoch_logs = self._train_epoch()
        self._saver.save()
        return self._finish(epoch_logs)

    def _train_epoch(self) -> Logs:
        epoch = self._plan.epoch_of(self._progress.step)
        self._notify(lambda callback: callback.on_epoch_begin(self._run, epoch))
        self._refuse_changed_trainability()
        epoch_means = Means()
        epoch_is_over = False
        while not epoch_is_over:
            result = self._train_step()
            epoch_means.add(_losses_of(result))
            self._save_if_due()
            epoch_is_over = self._is_finished() or self._plan.epoch_of(self._progress.step) > epoch
            ends_on_evaluation = epoch_is_over and self._has_users_callbacks
            if self._is_due(self._plan.eval_steps) or ends_on_evaluation or self._is_finished():
                self._evaluate()
            epoch_is_over = epoch_is_over or self._run.stop_training

        logs = {**epoch_means.result(), "learning_rate": result.learning_rate}
        if self._evaluation:
            logs |= {f"val_{name}": value for name, value in self._evaluation.metrics.items()}
        self._notify(lambda callback: callback.on_epoch_end(self._run, epoch, logs))
        return logs

    def _refuse_changed_trainability(self) -> None:
        """The step is traced once, so a layer that a callback freezes would go on training."""
        if self._has_users_callbacks and self._trainer.trainability_changed():
            raise UsageError("a callback changed which layers train; use the recipe's `freeze` and `unfreeze`")

    def _train_step(self) -> StepResult:
        if self._watches_steps:
            self._notify(lambda callback: callback.on_step_begin(self._run))
        result = self._pacer.next_result(self._steps_until_due())
        self.throughput.add(result.examples, self._pacer.step_seconds)

        self._evaluation = None
        self._run.step = self._progress.step
        if not self._trainer.results:
            self._run.learning_rate = self._trainer.learning_rate()
        logs = {"loss": result.loss}
        if result.applied:
            logs = _losses_of(result)
            if result.gradient_norm is not None:
                logs["gradient_norm"] = result.gradient_norm
            self._since_log.add(logs)
        if self._watches_steps:
            self._notify(lambda callback: callback.on_step_end(self._run, logs))
        if self._is_due(self._plan.log_steps) or self._is_finished():
            self._log(result)
        self._fail_if_diverged()
        return result

    def _steps_until_due(self) -> int:
        """The steps up to the next one after which the run logs, evaluates, saves, or calls an epoch hook."""
        step = self._progress.step
        plan = self._plan
        intervals = (plan.log_steps, plan.eval_steps, self._recipe.checkpoint_steps)
        steps = min(plan.total_steps - step, *(interval - step % interval for interval in intervals if interval))
        if self._watches_epochs:
            epoch = plan.epoch_of(step)
            steps = 1 + bisect.bisect_right(range(step + 1, step + steps), epoch, key=plan.epoch_of)
        return steps

    def _votes(self) -> Votes:
        checkpoint_is_overdue = time.monotonic() - self._saved_at > 60 * self._recipe.checkpoint_minutes
        return Votes(stop=self._stop_signal.is_set(), save=checkpoint_is_overdue and self._run.is_chief)

    def _show_steps(self, steps: int) -> None:
        for callback in self._callbacks:
            if isinstance(callback, ProgressBar):
                callback.advance(steps)

    def _log(self, result: StepResult) -> None:
        logs = {**self._since_log.result(), "learning_rate": result.learning_rate}
        if self._trainer.state.scales_loss:
            logs["loss_scale"] = self._progress.loss_scale
        logs["skipped_steps"] = self._progress.skipped_steps
        logs["examples_per_second"] = self.throughput.since_last_call()
        self._since_log = Means()
        self._notify(lambda callback: callback.on_log(self._run, logs))

    def _fail_if_diverged(self) -> None:
        progress = self._progress
        step = progress.step
        in_a_row = progress.consecutive_non_finite_steps
        is_last_step = step == self._plan.total_steps
        # At the end there is no time left to recover, so two such steps are enough.
        limit = min(_TOLERATED_STEPS, step) if is_last_step else self._recipe.max_skipped_steps
        if in_a_row >= limit:
            problem = f"the loss or its gradient was not finite for {in_a_row} step(s) in a row, up to step {step}"
            raise everywhere(Diverged(f"{problem}; {self._saver.last_sound(step - in_a_row + 1)}. {_ADVICE}"))
        tolerated = max(_TOLERATED_STEPS, self._recipe.max_skipped_share * self._plan.total_steps)
        if progress.non_finite_steps > tolerated and (is_last_step or not in_a_row):
            problem = f"{progress.non_finite_steps} of the first {step} steps were skipped because they were not finite"
            raise everywhere(
                Diverged(f"{problem}, which is over max_skipped_share; {self._saver.last_good()}. {_ADVICE}")
            )

    def _save_if_due(self) -> None:
        if self._trainer.results:
            return  # the weights are those of a later step
        votes = self._pacer.votes
        if votes.stop:
            raise Stopped()
        is_due = votes.save or self._is_due(self._recipe.checkpoint_steps)
        # While steps fail, saving would only push the good checkpoints out.
        if self._is_finished() or (is_due and not self._progress.consecutive_non_finite_steps):
            self._saver.save()
            self._saved_at = time.monotonic()

    def _evaluate(self) -> Evaluation:
        step = self._progress.step
        self._notify(lambda callback: callback.on_evaluation_begin(self._run))
        evaluation = self._evaluators.during_training.run(f"at step {step}", self._stop_signal)
        self._evaluation = evaluation
        is_finite = math.isfinite(evaluation.metrics["loss"])
        # Choosing on a test split would flatter its score. Then the last step is the only candidate.
        if is_finite and (self._evaluators.may_choose or self._is_finished()):
            self._save_if_best(evaluation)
        self._notify(lambda callback: callback.on_evaluation(self._run, evaluation.metrics))
        if not is_finite:
            problem = f"the evaluation loss is not finite at step {step}"
            if step == self._plan.total_steps:
                raise everywhere(Diverged(f"{problem}. {_ADVICE}"))
            warn(problem)
        return evaluation

    def _save_if_best(self, evaluation: Evaluation) -> None:
        try:
            is_best = self._best.improves(evaluation.metrics, self._progress.step)
        except UsageError:
            self._saver.save()  # so that a mistyped `best_metric` loses no training
            raise
        if is_best and self._best.best:
            self._saver.save_best(self._best.best)
            self._run.best = self._best.best

    def _finish(self, epoch_logs: Logs) -> Evaluation:
        """An early stop, the optimizer or a callback may change the weights at the very end. Then those are scored."""
        evaluation = self._evaluation or self._evaluate()
        state = self._trainer.state
        before = weights_checksum(state.model)
        for optimized in state.parts:
            optimized.optimizer.finalize()
        self._notify(lambda callback: callback.on_train_end(self._run, epoch_logs))
        if self._run.end_on_best and self._run.best:
            self._saver.load_best_weights()
        weights_changed = self._runtime.strategy.any(weights_checksum(state.model) != before)
        if weights_changed:
            self._saver.adopt_chiefs_weights()
        if weights_changed or self._evaluators.final is not self._evaluators.during_training:
            return self.score_again()
        return evaluation

    def _is_due(self, interval: int | None) -> bool:
        return interval is not None and self._progress.step % interval == 0

    def _is_finished(self) -> bool:
        return self._run.stop_training or self._progress.step >= self._plan.total_steps

    def _notify(self, call: Callable[[Callback], None]) -> None:
        self._call_each(call)
        self._follow_callbacks()

    def _call_each(self, call: Callable[[Callback], None]) -> None:
        for callback in list(self._callbacks):
            was_stopping = self._run.stop_training
            try:
                call(callback)
            except Exception as error:
                self._handle_failure(callback, error)
            self._run.stop_training |= was_stopping  # no callback takes back another's request

    def _handle_failure(self, callback: Callback, error: Exception) -> None:
        """A lost connection to a logger's server is no reason to lose the training. Any other failure ends the run."""
        if isinstance(callback, JsonLinesLogger | TensorBoardLogger) and isinstance(error, OSError):
            raise self._saver.write_error(f"the logs in {self._run.folder}", error) from error
        if not isinstance(callback, Logger) or self._progress.step == self._run.first_step:
            raise error
        warn(f"{type(callback).__name__} failed at step {self._progress.step}, and logs no more: {error!r}")
        self._callbacks.remove(callback)

    def _follow_callbacks(self) -> None:
        """Stop if a callback on any rank asks for it, and take the rate that rank 0's callbacks have set."""
        if not self._has_users_callbacks:
            return
        run = self._run
        own = {"stop": bool(run.stop_training), "best": bool(run.end_on_best), "rate": float(run.learning_rate)}
        requests = self._runtime.strategy.exchange(own)
        run.stop_training = any(request["stop"] for request in requests)
        run.end_on_best = any(request["best"] for request in requests)
        run.learning_rate = requests[0]["rate"]
        if run.learning_rate != self._trainer.learning_rate():
            if self._trainer.state.parts[0].optimizer.has_own_schedule:
                raise everywhere(UsageError("a callback cannot set the rate of an optimizer that has its own schedule"))
            self._progress.learning_rate = run.learning_rate

    def _on_signal(self, number: signal.Signals) -> None:
        watchdog = self._runtime.watchdog
        watchdog.tell(f"{number.name} arrived during {watchdog.activity}")
        # Under a bare mpirun, SIGKILL follows within seconds, which may be before the step ends.
        kill_follows = number == signal.SIGTERM and self._runtime.strategy.world.uses_mpirun
        if kill_follows and self._run.is_chief and self._trainer.steps_sent > self._run.first_step:
            try:
                watchdog.tell(self._saver.save_alone(self._trainer.results))
            except Failure as error:
                watchdog.tell(str(error))


def _watches_epochs(callback: Callback) -> bool:
    """Whether it must find the model as an epoch left it. `History` reads only the logs."""
    return overrides_any(callback, Callback, ("on_epoch_begin", "on_epoch_end")) and not isinstance(callback, History)


def _losses_of(result: StepResult) -> dict[str, float]:
    """`loss`, and its terms where there are several, or a model's own logs. A skipped step has none."""
    if not result.applied:
        return {}
    terms = {f"loss/{name}": value for name, value in result.losses.items()} if len(result.losses) > 1 else {}
    return {"loss": result.loss, **terms, **result.metrics}
