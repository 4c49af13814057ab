"""Injects seeded random faults into two-rank runs.

A faulted run must finish or end with one clear error, and must never hang. Once the cause is gone it is run again, and
must then have exactly the weights of a run that was never interrupted.

    python benchmarks/fault_drill.py --faults=100

The ranks are real processes. They are forked from one that has imported TensorFlow, which only saves their start-up.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import io
import json
import multiprocessing.connection
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

RANKS = 2
STEPS = 60
RECORDS = 240
STEP_TIMEOUT = 10
# A frozen rank is noticed after this long if it froze while the ranks met, compiled or saved.
SLOW_TIMEOUT = 40
HANG_SECONDS = 3 * SLOW_TIMEOUT
POLL_SECONDS = 0.005
# This share of the faults comes before the first step, at a moment within the first `START_UP_SECONDS`.
START_UP_SHARE = 0.1
START_UP_SECONDS = 1.5
CLEAR_STATUSES = (1, 2, 143)
PRELOADED = ["tensorflow", "keras", "tf_examples.engine.train", "tf_examples.tasks.image_classification.definition"]

FORK_SERVER = multiprocessing.get_context("forkserver")


class DrillFailure(Exception):
    """A fault was not survived."""


def run_rank(rank: int, folder: Path, port: int, messages: multiprocessing.connection.Connection) -> None:
    """The body of one rank. Its output goes into a pipe, which a limit on file sizes does not touch."""
    from tf_examples.cli.main import main

    os.dup2(messages.fileno(), sys.stdout.fileno())
    os.dup2(messages.fileno(), sys.stderr.fileno())
    workers = [f"localhost:{port + number}" for number in range(RANKS)]
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}})
    flags = ["--model=cifar_cnn", "--recipe=tiny", f"--steps={STEPS}", "--checkpoint_steps=5", "--set=log_steps=1"]
    flags += ["--set=eval_steps=20", "--set=ema_decay=0.9", "--deterministic", "--strategy=multi_worker"]
    flags += [f"--data_dir={folder}/data", f"--model_dir={folder}/run", f"--cache_dir={folder}/cache"]
    flags += [
        f"--step_timeout={STEP_TIMEOUT}",
        f"--compile_timeout={SLOW_TIMEOUT}",
        f"--connect_timeout={SLOW_TIMEOUT}",
    ]
    main(["train", *flags])


class Job:
    """Two ranks that train in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = ""
        self._pipe, writer = FORK_SERVER.Pipe(duplex=False)
        os.set_blocking(self._pipe.fileno(), False)
        port = 20_000 + 2 * (os.getpid() % 5000)  # it only names the job: ranks on one host open no port
        self.ranks = [FORK_SERVER.Process(target=run_rank, args=(n, folder, port, writer)) for n in range(RANKS)]
        for rank in self.ranks:
            rank.start()
        writer.close()

    def pid(self, rank: int) -> int:
        return int(self.ranks[rank].pid or 0)

    def send(self, rank: int, number: signal.Signals) -> None:
        if self.ranks[rank].is_alive():
            os.kill(self.pid(rank), number)

    def logged_steps(self) -> int:
        curve = self.folder / "run" / "metrics.jsonl"
        return curve.read_text().count('"train"') if curve.exists() else 0

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            is_met = condition()
            with contextlib.suppress(BlockingIOError):
                self.output += os.read(self._pipe.fileno(), 1 << 20).decode(errors="replace")
            if is_met:
                return
            if time.monotonic() > deadline:
                self.end()
                raise DrillFailure(f"it hung:\n{self.output}")
            time.sleep(POLL_SECONDS)

    def wait_for(self, ranks: list[int]) -> list[int | None]:
        """Return the exit statuses of some ranks, once they have ended by themselves, and end the others."""
        self.wait_until(lambda: not any(self.ranks[rank].is_alive() for rank in ranks))
        self.end()
        return [self.ranks[rank].exitcode for rank in ranks]

    def end(self) -> None:
        for rank in self.ranks:
            rank.kill()
            rank.join()


@dataclass(frozen=True)
class Fault:
    """`inject` acts on the running job, and returns the ranks that must end by themselves. `then` acts afterwards."""

    inject: Callable[[Job, random.Random], list[int]]
    then: Callable[[Path, random.Random], None] | None = None


def signal_one_rank(number: signal.Signals) -> Callable[[Job, random.Random], list[int]]:
    def inject(job: Job, draw: random.Random) -> list[int]:
        victim = draw.randrange(RANKS)
        job.send(victim, number)
        return [rank for rank in range(RANKS) if rank != victim]

    return inject


def limit_file_size(job: Job, draw: random.Random) -> list[int]:
    """The limits make the logs, the records, a checkpoint or only the final model the first to fail."""
    limit = draw.choice([100, 2_000, 100_000, 760_000])
    with contextlib.suppress(ProcessLookupError):
        resource.prlimit(job.pid(0), resource.RLIMIT_FSIZE, (limit, limit))
    return list(range(RANKS))


def spoil_record(job: Job, draw: random.Random) -> list[int]:
    path = job.folder / "data" / "train.tfrecord"
    with path.open("r+b") as file:
        file.seek(draw.randrange(path.stat().st_size - 8))
        file.write(draw.randbytes(8))
    return list(range(RANKS))


def checkpoints_in(folder: Path) -> list[Path]:
    return sorted((folder / "run" / "checkpoints").glob("step-*.safetensors"))


def tear_checkpoint(folder: Path, draw: random.Random) -> None:
    for path in checkpoints_in(folder)[-1:]:
        contents = bytearray(path.read_bytes())
        if draw.random() < 0.5:
            del contents[draw.randrange(len(contents)) :]
        else:
            in_header = draw.random() < 0.5
            contents[draw.randrange(400 if in_header else len(contents))] ^= 1
        path.write_bytes(contents)


def delete_checkpoints(folder: Path, draw: random.Random) -> None:
    for path in checkpoints_in(folder)[-draw.randint(1, 3) :]:
        path.unlink()


FAULTS = {
    "kill": Fault(signal_one_rank(signal.SIGKILL)),
    "freeze": Fault(signal_one_rank(signal.SIGSTOP)),
    "SIGTERM": Fault(signal_one_rank(signal.SIGTERM)),
    "torn checkpoint": Fault(signal_one_rank(signal.SIGKILL), tear_checkpoint),
    "deleted checkpoint": Fault(signal_one_rank(signal.SIGKILL), delete_checkpoints),
    "failed write": Fault(limit_file_size),
    "bad record": Fault(spoil_record),
}


def write_records(folder: Path) -> None:
    """Small JPEG pictures in ImageNet's TFRecord layout. This runs in a process of its own, like all of TensorFlow."""
    import tensorflow as tf

    folder.mkdir()
    pixels = np.random.default_rng(0)
    for name, count in (("train", RECORDS), ("validation", 24)):
        with tf.io.TFRecordWriter(str(folder / f"{name}.tfrecord")) as writer:
            for number in range(count):
                picture = io.BytesIO()
                Image.fromarray(pixels.integers(0, 256, (32, 32, 3), np.uint8)).save(picture, "JPEG")
                example = tf.train.Example()
                example.features.feature["image/encoded"].bytes_list.value.append(picture.getvalue())
                example.features.feature["image/class/label"].int64_list.value.append(1 + number % 3)
                writer.write(example.SerializeToString())


def require_clear_end(job: Job, statuses: list[int | None]) -> None:
    if all(status == 0 for status in statuses):
        return
    has_message = "error: " in job.output or "stopped at step" in job.output or statuses == [143]
    is_clear = all(status in (0, *CLEAR_STATUSES) for status in statuses) and has_message
    if not is_clear or "Traceback" in job.output:
        raise DrillFailure(f"it ended with the statuses {statuses} and no clear error:\n{job.output}")


def final_state(folder: Path) -> dict[str, bytes]:
    arrays = load_file(folder / "run" / "checkpoints" / f"step-{STEPS:08d}.safetensors")
    return {name: array.tobytes() for name, array in arrays.items()}


def drill(fault: Fault, folder: Path, data: Path, expected: dict[str, bytes], draw: random.Random) -> str:
    """Inject one fault, and return how the run ended."""
    shutil.copytree(data, folder / "data")
    job = Job(folder)
    if draw.random() < START_UP_SHARE:
        time.sleep(draw.uniform(0, START_UP_SECONDS))
    else:
        step = draw.randint(1, STEPS)
        job.wait_until(lambda: job.logged_steps() >= step or not job.ranks[0].is_alive())
    first_statuses = job.wait_for(fault.inject(job, draw))
    require_clear_end(job, first_statuses)

    if fault.then:
        fault.then(folder, draw)
    shutil.copytree(data, folder / "data", dirs_exist_ok=True)  # mends a spoilt record
    again = Job(folder)
    statuses = again.wait_for(list(range(RANKS)))
    require_clear_end(again, statuses)
    if any(statuses):
        # Only a run that has lost every checkpoint may refuse to go on.
        if fault.then is None or "checkpoint" not in again.output:
            raise DrillFailure(f"it did not resume:\n{again.output}")
        return "a clear error, and no checkpoint left to resume from"
    if final_state(folder) != expected:
        raise DrillFailure(f"its weights differ from the uninterrupted run's:\n{job.output}\n{again.output}")
    if any(first_statuses):
        return "a clear error, then the same weights"
    return "finished, with the same weights"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="The number of the first fault, to repeat one.")
    options = parser.parse_args()
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_NUM_INTRAOP_THREADS": "1", "TF_ENABLE_ONEDNN_OPTS": "1"}
    FORK_SERVER.set_forkserver_preload(PRELOADED)

    outcomes: collections.Counter[tuple[str, str]] = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Path(scratch)
        writer = FORK_SERVER.Process(target=write_records, args=(unbroken / "data",))
        writer.start()
        writer.join()
        job = Job(unbroken)
        if any(job.wait_for(list(range(RANKS)))):
            raise SystemExit(f"the uninterrupted run failed:\n{job.output}")
        expected = final_state(unbroken)

        for number in range(options.first, options.first + options.faults):
            draw = random.Random(f"{options.seed}/{number}")
            kind = draw.choice(list(FAULTS))
            with tempfile.TemporaryDirectory() as folder:
                try:
                    outcome = drill(FAULTS[kind], Path(folder), unbroken / "data", expected, draw)
                except DrillFailure as failure:
                    print(failure, file=sys.stderr)
                    outcome = "FAILED"
            print(f"fault {number}, {kind}: {outcome}", file=sys.stderr, flush=True)
            outcomes[kind, outcome] += 1

    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count:>4}  {kind}: {outcome}")
    return 1 if any(outcome == "FAILED" for _, outcome in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
