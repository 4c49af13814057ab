"""The training loop. Every decision in it comes from reduced values, so all ranks take it together."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

import tensorflow as tf

from tf_examples.console import say, warn
from tf_examples.engine.evaluation import Evaluation, Evaluator, is_finite
from tf_examples.engine.journal import Journal
from tf_examples.engine.run_folder import RunFolder
from tf_examples.engine.runtime import everywhere
from tf_examples.engine.saver import Saver
from tf_examples.engine.signals import stop_requests
from tf_examples.engine.step import Outcome, Votes
from tf_examples.engine.trainer import Trainer
from tf_examples.errors import Failure, RunError, Stopped, UsageError, suggest


def lower_is_better(metric: str) -> bool:
    return metric.endswith(("loss", "error", "iqr"))


class Loop:
    def __init__(self, trainer: Trainer, evaluator: Evaluator, saver: Saver, folder: RunFolder) -> None:
        self.trainer, self.evaluator, self.saver, self.folder = trainer, evaluator, saver, folder
        self.plan, self.recipe, self.runtime = trainer.plan, trainer.plan.recipe, trainer.runtime
        self.progress = trainer.state.progress
        self._best = saver.best_so_far()
        self._saved_at = time.monotonic()
        self._timed_examples, self._timed_seconds = 0, 0.0
        self._steps_taken = 0

    @property
    def examples_per_second(self) -> float | None:
        """Of training steps alone, without the first, which compiles."""
        return self._timed_examples / self._timed_seconds if self._timed_seconds else None

    def run(self) -> Evaluation:
        """Train to the end, and return the last evaluation."""
        with contextlib.ExitStack() as stack:
            stop = stack.enter_context(stop_requests(self._on_signal))
            stack.enter_context(self.saver.writing(f"the logs in {self.folder.path}"))
            chief_folder = self.folder if self.runtime.strategy.is_chief else None
            self.journal = Journal(chief_folder, self.progress.step, self.plan.total_steps)
            stack.callback(self.journal.close)
            stack.callback(self.trainer.close)
            self._profiler = stack.enter_context(contextlib.ExitStack())
            try:
                return self._train(stop)
            except Stopped:
                self.saver.save()
                path = self.saver.store.path(self.progress.step)
                raise Stopped(f"stopped at step {self.progress.step}, saved in {path}; run again to resume") from None

    def _train(self, stop: threading.Event) -> Evaluation:
        if self.progress.step < self.plan.total_steps:
            self.trainer.start()
        while self.progress.step < self.plan.total_steps:
            # Checked before the step, so that a run that resumes at an evaluation does not miss it.
            if self.progress.step and self._every(self.plan.eval_steps):
                evaluation = self._evaluate(stop)
                if self._out_of_patience():
                    say(f"stopping early: no better result in {self.recipe.patience} evaluation(s)")
                    self.saver.save()
                    return evaluation
            overdue = time.monotonic() - self._saved_at > 60 * self.recipe.checkpoint_minutes
            outcome = self._step(Votes(stop.is_set(), overdue and self.runtime.strategy.is_chief))
            if outcome.votes.stop or (self.runtime.strategy.world.size == 1 and stop.is_set()):
                raise Stopped()
            # While steps fail, saving would only push the good checkpoints out.
            if (outcome.votes.save or self._every(self.recipe.checkpoint_steps)) and not self.progress.hopeless_steps:
                self.saver.save()
                self._saved_at = time.monotonic()
        self.saver.save()
        return self._evaluate(stop)

    def _every(self, steps: int | None) -> bool:
        return steps is not None and self.progress.step % steps == 0

    def _step(self, votes: Votes) -> Outcome:
        with self._profiled(self.progress.step + 1):
            started = time.perf_counter()
            outcome = self.trainer.advance(votes)
            seconds = time.perf_counter() - started
        self._steps_taken += 1
        if self._steps_taken <= 2:
            self._timed_examples, self._timed_seconds = 0, 0.0
        self._timed_examples += self.trainer.examples
        self._timed_seconds += seconds
        self.journal.count(outcome, self.trainer.examples, seconds)

        progress, is_last = self.progress, self.progress.step == self.plan.total_steps
        if is_last or self._every(self.plan.log_steps):
            extras = {"learning_rate": self.trainer.schedules[0](progress.step - 1)}
            extras |= {"loss_scale": progress.loss_scale} if self.trainer.state.scales_loss else {}
            self.journal.log_training(progress.step, {**extras, "skipped_steps": progress.skipped_steps})
        if progress.hopeless_steps >= (min(2, progress.step) if is_last else self.recipe.max_skipped_steps):
            problem = f"the loss or its gradient was not finite for {progress.hopeless_steps} step(s) in a row"
            advice = "Check the data, or lower --learning_rate"
            raise everywhere(RunError(f"{problem}, up to step {progress.step}; {self.saver.last_good()}. {advice}"))
        return outcome

    @contextlib.contextmanager
    def _profiled(self, step: int) -> Iterator[None]:
        first, last = self.runtime.options.profile_range() or (0, 0)
        if not (first <= step <= last and self.runtime.strategy.is_chief):
            yield
            return
        if step == first or not self._steps_taken:
            self._profiler.enter_context(tf.profiler.experimental.Profile(str(self.folder.events)))
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            yield
        if step == last:
            self._profiler.close()

    def _evaluate(self, stop: threading.Event) -> Evaluation:
        step = self.progress.step
        evaluation = self.evaluator.run(f"at step {step}", stop)
        self.journal.log_evaluation(step, evaluation.metrics)
        if not is_finite(evaluation):
            problem = f"the evaluation loss is not finite at step {step}"
            if step == self.plan.total_steps:
                raise everywhere(RunError(f"{problem}; check the data, or lower --learning_rate"))
            warn(problem)
            return evaluation
        metric = self.recipe.best_metric or next(iter(evaluation.metrics))
        if metric not in evaluation.metrics:
            self.saver.save()
            raise everywhere(UsageError(f"best_metric={metric} is not measured; {suggest(metric, evaluation.metrics)}"))
        value, sign = evaluation.metrics[metric], -1 if lower_is_better(metric) else 1
        if not self._best or self._best["metric"] != metric or sign * value > sign * self._best["value"]:
            self.saver.save_best(metric, value)
            self._best = {"metric": metric, "value": value, "progress": {"step": step}}
        return evaluation

    def _out_of_patience(self) -> bool:
        if not (self.recipe.patience and self.plan.eval_steps and self._best):
            return False
        return bool(self.progress.step - self._best["progress"]["step"] >= self.recipe.patience * self.plan.eval_steps)

    def _on_signal(self, number: signal.Signals) -> None:
        watchdog, strategy = self.runtime.watchdog, self.runtime.strategy
        watchdog.tell(f"{number.name} arrived during {watchdog.activity}")
        # Under a bare mpirun SIGKILL follows within seconds, which may be before the step ends.
        if number == signal.SIGTERM and strategy.world.uses_mpirun and strategy.is_chief and self._steps_taken:
            try:
                watchdog.tell(f"step {self.saver.save_alone(self.trainer.step.lock)} is saved")
            except Failure as error:
                watchdog.tell(str(error))
