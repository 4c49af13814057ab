"""The host waits for the device only when something is due, and that changes no result."""

import contextlib
import signal
import threading
from pathlib import Path
from unittest import mock

import keras
import pytest
import subjects
import tensorflow as tf
from subjects import train_dense, train_troubled
from support import distance, logged

import tf_examples
from tf_examples.config.options import Options
from tf_examples.engine import pacing
from tf_examples.engine.benchmark import benchmark
from tf_examples.engine.checkpoint.saver import Saver
from tf_examples.engine.step import graphs, reduction
from tf_examples.engine.step.results import Results
from tf_examples.engine.step.trainer import Trainer
from tf_examples.engine.watchdog import Watchdog
from tf_examples.errors import Stopped
from tf_examples.jobs import start_job
from tf_examples.loggers.jsonl import JsonLinesLogger


@contextlib.contextmanager
def waits():
    """Yields a list that gets, for each read of a tensor while the steps run, how many steps had been sent.

    The steps are those that a card gets. A CPU never runs behind the host, so there a read is no wait.
    """
    found, sent = [], [0]
    tensor_class = type(tf.constant(0))
    read, send_steps, leave = tensor_class._numpy, Trainer.send_steps, Trainer.__exit__

    def counted_read(tensor):
        if sent[0] and threading.current_thread() is threading.main_thread():
            found.append(sent[0])
        return read(tensor)

    def counted_send(trainer, count):
        send_steps(trainer, count)
        sent[0] = trainer.steps_sent

    def end(trainer, *exception):
        sent[0] = 0
        leave(trainer, *exception)

    with (
        mock.patch.object(graphs, "_is_plain_cpu", return_value=False),
        mock.patch.object(tensor_class, "_numpy", counted_read),
        mock.patch.multiple(Trainer, send_steps=counted_send, __exit__=end),
    ):
        yield found


@contextlib.contextmanager
def traced_graphs():
    """Yields a list that gets the op types of each graph of the step."""
    found = []
    trace = graphs._trace

    def recorded(*arguments):
        function = trace(*arguments)
        definition = function.graph.as_graph_def()
        inner = [node for called in definition.library.function for node in called.node_def]
        found.append([node.op for node in (*definition.node, *inner)])
        return function

    with mock.patch.object(graphs, "_trace", recorded):
        yield found


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param({"dtype": "fp16"}, id="fp16"),
        pytest.param({"num_devices": 2, "accumulation_steps": 2}, id="mirrored", marks=pytest.mark.exhaustive),
        pytest.param({"jit": "on"}, id="xla", marks=pytest.mark.exhaustive),
    ],
)
def test_the_host_waits_after_the_first_step_and_then_only_to_log_and_to_save(flags):
    settings = {"log_steps": 15, "optimizer.clip_norm": 0.1}
    with waits() as found:
        train_dense(steps=40, checkpoint_steps=22, set=settings, **flags)
    assert set(found) == {1, 15, 22, 30, 40}


def test_an_optimizers_own_schedule_is_logged_without_a_wait_at_each_step():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    with waits() as found:
        train_dense(steps=6, optimizer=keras.optimizers.SGD(schedule), set={"log_steps": 3}, model_dir="run")
    assert set(found) == {1, 3, 6}
    assert [line["learning_rate"] for line in logged("run")] == pytest.approx([0.1 / 4, 0.1 / 32])


@pytest.mark.parametrize(("hook", "expected"), [("on_epoch_end", {1, 4, 8}), ("on_train_batch_end", set(range(1, 9)))])
def test_only_a_callback_with_a_batch_hook_makes_it_wait_at_each_step(hook, expected):
    seen = []
    callback = keras.callbacks.LambdaCallback(**{hook: lambda number, logs: seen.append(logs["loss"])})
    with waits() as found:
        train_dense(steps=8, callbacks=[callback], set={"log_steps": 8})
    assert set(found) == expected
    assert len(seen) == (2 if hook == "on_epoch_end" else 8)


@pytest.mark.slow
def test_several_steps_a_call_give_the_same_run_through_overflows_and_thawing():
    settings = {"loss_scale": {"initial": 2**20, "growth_steps": 4}, "unfreeze.at": 9, "ema_decay": 0.5}
    flags = {"dtype": "fp16", "steps": 20, "sync_batch_norm": False}
    each = subjects.train_thawing(model_dir="each", set=settings | {"log_steps": 1}, **flags)
    grouped = subjects.train_thawing(
        model_dir="grouped", set=settings | {"log_steps": 20, "steps_per_execution": 3}, **flags
    )
    assert distance("each", "grouped", prefix="") == 0
    assert grouped.history == each.history
    assert grouped["skipped_steps"] == each["skipped_steps"] > 0
    assert logged("grouped")[-1]["loss_scale"] == logged("each")[-1]["loss_scale"]


def test_short_steps_of_a_long_run_go_several_to_a_call():
    with (
        mock.patch.multiple(pacing, _FEWEST_STEPS_TO_GROUP=10, _SHORT_STEP_SECONDS=1e9),
        mock.patch.object(Trainer, "send_steps", autospec=True, side_effect=Trainer.send_steps) as send_steps,
    ):
        train_dense(steps=19, set={"log_steps": 19})
    assert [call.args[1] for call in send_steps.call_args_list] == [1, 8, 8, 1, 1]


def test_a_loggers_epoch_hook_finds_the_model_as_that_epoch_left_it():
    seen = []

    def on_epoch_end(logger, run, epoch, logs):
        seen.append((run.step, int(run.optimizer.iterations)))

    with mock.patch.object(JsonLinesLogger, "on_epoch_end", on_epoch_end):
        train_dense(steps=12, set={"log_steps": 12})
    assert seen == [(4, 4), (8, 8), (12, 12)]


def test_a_short_run_takes_the_steps_a_call_that_are_asked_for_and_has_time_for_each():
    with mock.patch.object(Watchdog, "expect", autospec=True, side_effect=Watchdog.expect) as expect:
        train_dense(steps=6, step_timeout=100, set={"steps_per_execution": 2})
    assert ("steps 5-6", 200, "step_timeout") in [call.args[1:] for call in expect.call_args_list]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("flags", "message"), [({"checkpoint_steps": 2}, "raise checkpoint_steps"), ({"profile_steps": "1,2"}, "profile")]
)
def test_steps_a_call_that_cannot_be_taken_are_refused_before_there_is_a_folder(flags, message, dry_run):
    with pytest.raises(tf_examples.UsageError, match=f"steps_per_execution.*{message}"):
        train_dense(model_dir="run", dry_run=dry_run, set={"steps_per_execution": 3}, **flags)
    assert not Path("run").exists()


def test_no_step_counts_twice_while_another_thread_reads_the_results():
    results = Results(mock.Mock())
    counts = []
    counter = threading.Thread(target=lambda: counts.append(len(results)))

    def read_slowly(row):
        if row == [2]:
            counter.start()
            counter.join(0.2)

    results.add_reports(tf.constant([[1], [2]]), [mock.Mock()] * 2, read_slowly)
    with mock.patch.object(Results, "_result"):
        results.wait()
    counter.join()
    assert counts == [2]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_benchmark_traces_its_call_of_several_steps_before_it_times_them():
    options = Options(model="cifar_cnn", recipe="tiny", dataset="synthetic", set={"steps_per_execution": 4})
    job = start_job(options)
    with mock.patch.object(Trainer, "send_steps", autospec=True, side_effect=Trainer.send_steps) as send_steps:
        benchmark(job.recipe, job.user, job.settings, job.runtime, timed_steps=1, warmup_steps=1)
    assert [call.args[1] for call in send_steps.call_args_list] == [1, 4, 1]


def test_a_divergence_between_two_waits_is_reported_at_its_own_step():
    with pytest.raises(tf_examples.RunError, match=r"not finite for 10 step\(s\) in a row, up to step 12"):
        train_troubled("0:train:3+:nan", steps=50, set={"log_steps": 50})


def test_a_signal_is_heard_before_the_next_log_line():
    with pytest.raises(Stopped, match="stopped at step 5,"):
        train_troubled(f"0:train:5:{signal.SIGUSR1.name}", steps=50, set={"log_steps": 50})


def test_a_save_from_another_thread_counts_the_steps_that_are_not_yet_read():
    savers = []
    send_steps, restore = Trainer.send_steps, Saver.restore

    def send_and_save(trainer, count):
        send_steps(trainer, count)
        if trainer.steps_sent == 5:
            assert savers[0].save_alone(trainer.results) == "step 5 is saved"
            raise KeyboardInterrupt

    with (
        mock.patch.object(Saver, "restore", lambda saver: savers.append(saver) or restore(saver)),
        mock.patch.object(Trainer, "send_steps", send_and_save),
        pytest.raises(KeyboardInterrupt),
    ):
        train_dense(steps=9, set={"log_steps": 9}, model_dir="broken")
    train_dense(steps=5, model_dir="five")
    assert distance("five", "broken", prefix="") == 0


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [None, keras.optimizers.Nadam], ids=["built_in", "keras"])
def test_without_a_branch_a_skipped_step_changes_nothing(optimizer):
    """Two devices take the path of a card."""
    flags = {"num_devices": 2, "optimizer": optimizer, "set": {"ema_decay": 0.5}}
    train_troubled("", model_dir="before", steps=2, **flags)
    with traced_graphs() as found:
        train_troubled("0:train:5:inf", model_dir="skipped", steps=3, **flags)
    assert distance("before", "skipped", prefix="") == 0
    assert not {"If", "StatelessIf"} & set(found[-1])


@pytest.mark.slow
def test_under_xla_a_sparse_gradient_has_a_fixed_shape_and_gives_the_same_weights():
    flags = {"length": 3, "learning_rate": 0.02, "set": {"optimizer": {"name": "rmsprop", "momentum": 0}}}
    with traced_graphs() as plain:
        subjects.train_tokens(model_dir="sparse", **flags)
    with traced_graphs() as compiled:
        subjects.train_tokens(model_dir="compiled", jit="on", **flags)
    assert any("Unique" in ops for ops in plain)
    assert not any({"Unique", "If", "StatelessIf"} & set(ops) for ops in compiled)
    assert distance("sparse", "compiled", prefix="") < 1e-6


@pytest.mark.parametrize(("jit", "expected"), [("off", [1, 1, 1, 2]), pytest.param("on", [5], marks=pytest.mark.slow)])
def test_without_xla_the_last_layers_gradients_are_summed_first_and_apart(jit, expected):
    calls = []

    def all_sum(strategy, tensors):
        calls.append([tuple(tensor.shape) for tensor in tensors])
        return tensors

    with mock.patch.object(reduction, "BUCKET_BYTES", 1), mock.patch.object(graphs.Strategy, "all_sum", all_sum):
        train_dense(steps=1, jit=jit)
    step_calls = calls[: len(expected)]
    assert [len(shapes) for shapes in step_calls] == expected
    if jit == "off":
        assert [shapes[0] for shapes in step_calls] == [(3,), (8, 3), (8,), (4, 8)]
