"""Times the training of MLPF's attention network beside the same network in PyTorch, on simulated events.

    python benchmarks/mlpf_attention_speed.py [--rounds=7] [--recipe=attention_quick] [--one-thread]

Contenders take turns, and a turn is one pass over the same batches, which hold events of similar length. All start
from the same weights, and PyTorch's loss is checked against ours. PyTorch is given its batches in memory, with their
input features already computed. Ours reads and prepares them at every step, as `train` does.

With `--one-thread` each has one thread, and CPU seconds are compared, which a busy machine disturbs less.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from turns import TUNED_HEAP, Contender, Spread, Step, engine_trainer, finish, serve

Case = dict[str, Any]

OURS = "tf-examples"
TARGET_SPEED_UP = 1.5
# Each way to run PyTorch: its settings, and its environment.
PEERS: dict[str, tuple[Case, dict[str, str]]] = {
    "PyTorch": ({}, {}),
    "PyTorch, tuned allocator": ({}, TUNED_HEAP),
    "PyTorch, tuned allocator, by type": ({"by_type": True}, TUNED_HEAP),
    "PyTorch, tuned allocator, by type, one thread": ({"by_type": True, "threads": 1}, TUNED_HEAP),
    "PyTorch, tuned allocator, compiled": ({"compiled": True}, TUNED_HEAP),
}


def as_one_pass(train_step: Callable[[], object], steps: int) -> Step:
    """Return what takes `steps` training steps, and reports the CPU seconds of all its threads."""

    def one_pass() -> dict[str, float]:
        started = time.process_time()
        for _ in range(steps):
            train_step()
        return {"cpu_seconds": time.process_time() - started}

    return one_pass


def our_pass(case: Case) -> Step:
    """Start the engine, and leave its first weights, an epoch's batches and its loss for the peers."""
    import keras

    from tf_examples.models.convert.mlpf import state_dict_of

    trainer = engine_trainer(case["flags"])
    model = trainer.model
    prepared = {"features": model.get_layer("encoder").input}
    if trainer.recipe.model.arguments.get("geometry"):
        prepared["anchors"] = model.get_layer("anchors").output
    prepare = keras.Model(model.input, prepared)
    keys = ["X", "truth", *prepared]
    steps = trainer.plan.order.steps_per_epoch
    tensors = {f"weights/{name}": value for name, value in state_dict_of(model).items()}
    for step in range(steps):
        indices = trainer.plan.order.examples(step)
        batch = trainer.data.train_split.fetch(indices)
        batch |= prepare(batch["X"])
        longest = trainer.data.train_split.lengths[indices].max()
        tensors |= {f"{step}/{key}": np.array(batch[key][:, :longest]) for key in keys}
    folder = Path(case["folder"])
    save_file(tensors, folder / "tensors.safetensors")

    head_size = model.get_layer("block_0").head_size
    facts = {
        "recipe": trainer.recipe.model_dump(include={"loss"}),
        "head_size": head_size,
        "steps": steps,
        "keys": keys,
    }
    facts |= {"clip_norm": trainer.recipe.optimizer.clip_norm, "first_loss": float(trainer.train_step().loss)}
    (folder / "facts.json").write_text(json.dumps(facts))
    # Reading the loss waits for the step.
    return as_one_pass(lambda: float(trainer.train_step().loss), steps)


def pytorch_pass(case: Case) -> Step:
    """Train `mlpf_pytorch` on what `our_pass` left, with SDPA and the fused AdamW."""
    import torch
    from mlpf_pytorch import Network, loss
    from safetensors.torch import load_file

    torch.set_flush_denormal(True)
    if "threads" in case:
        torch.set_num_threads(case["threads"])
    folder = Path(case["folder"])
    facts = json.loads((folder / "facts.json").read_text())
    tensors = load_file(folder / "tensors.safetensors")
    weights = {name.removeprefix("weights/"): value for name, value in tensors.items() if name.startswith("weights/")}
    batches = [[tensors[f"{step}/{key}"] for key in facts["keys"]] for step in range(facts["steps"])]
    network = Network(weights, facts["head_size"], case.get("by_type", False))
    parameters = list(network.weights.values())
    optimizer = torch.optim.AdamW(parameters, 1e-3, fused=True)

    def loss_of(elements: torch.Tensor, truth: torch.Tensor, *prepared: torch.Tensor) -> torch.Tensor:
        return loss(facts["recipe"]["loss"], network(elements, *prepared), elements, truth)

    first_loss = loss_of(*batches[0]).item()
    if not math.isclose(first_loss, facts["first_loss"], rel_tol=1e-4):
        raise SystemExit(f"PyTorch's first loss is {first_loss}, and ours {facts['first_loss']}: the work differs")
    if case.get("compiled"):
        # Only the events' length varies. With the widths fixed, the compiler makes better code.
        for tensor in itertools.chain.from_iterable(batches):
            torch._dynamo.mark_dynamic(tensor, 1)
        loss_of = torch.compile(loss_of)
    upcoming = itertools.cycle(batches)

    def train_step() -> None:
        optimizer.zero_grad()
        loss_of(*next(upcoming)).backward()
        if facts["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(parameters, facts["clip_norm"], foreach=True)
        optimizer.step()

    return as_one_pass(train_step, len(batches))


def main() -> None:
    """Time every contender in each round, and fail if ours gains less than the target on the fastest peer."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--events", type=int, default=640, help="in one pass; a multiple of the batch size")
    parser.add_argument("--recipe", default="attention_quick", help="or attention_clic, for the published network")
    parser.add_argument("--set", action="append", default=[], help="as in train, such as model.width=64")
    parser.add_argument("--one-thread", action="store_true")
    parser.add_argument("--contender", choices=["ours", "pytorch"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        serve(our_pass if arguments.contender == "ours" else pytorch_pass)

    clock = "cpu_seconds" if arguments.one_thread else "seconds"
    if arguments.one_thread:
        os.environ["OMP_NUM_THREADS"] = "1"  # both libraries follow it
    settings = [f"data.train_events={arguments.events}", "data.eval_events=16", "physics_events=0", *arguments.set]
    flags = {"model": "mlpf", "recipe": arguments.recipe, "dataset": "simulated", "batch_size": 16, "steps": 100_000}
    with tempfile.TemporaryDirectory() as folder:
        # Ours comes first, because it leaves the files that the peers read.
        ours = {"folder": folder, "flags": {**flags, "set": settings}}
        contenders = {OURS: (Contender(__file__, ["--contender=ours"]), ours)}
        for name, (case, environment) in PEERS.items():
            if not (arguments.one_thread and "threads" in case):
                contenders[name] = (
                    Contender(__file__, ["--contender=pytorch"], environment),
                    {**case, "folder": folder},
                )

        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(arguments.rounds):
            for name, (contender, case) in contenders.items():
                speeds[name].append(arguments.events / contender.time(case)[clock])
                print(f"  {name}: {speeds[name][-1]:.0f}", file=sys.stderr)
        for contender, _ in contenders.values():
            contender.close()

    spreads = {name: Spread(values) for name, values in speeds.items()}
    for name, spread in spreads.items():
        print(f"{name}: {spread} events in a {'CPU second' if arguments.one_thread else 'second'}")
    our_speed = spreads.pop(OURS)
    speed_up = min(our_speed.over(spread) for spread in spreads.values())
    print(f"{speed_up:.2f}x the fastest PyTorch (target {TARGET_SPEED_UP})")
    finish([] if speed_up >= TARGET_SPEED_UP else ["under the target"])


if __name__ == "__main__":
    main()
