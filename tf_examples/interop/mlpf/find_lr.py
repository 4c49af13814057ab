"""`tf-examples mlpf find-lr`"""

from __future__ import annotations

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.errors import RunError
from tf_examples.interop.flags import Flag
from tf_examples.interop.mlpf import common
from tf_examples.runs import read_curves
from tf_examples.tasks.shared.figures import figure

FLAGS = (
    common.CONFIG,
    Flag("outdir", str, ".", "The picture's folder.", short_name="o"),
    Flag("figname", str, "lr_finder.jpg", "The picture's name.", short_name="n"),
    Flag("logscale", bool, False, "A logarithmic loss axis.", short_name="l"),
    common.SET,
)

_STEPS = 200
_FIRST_RATE = 1e-7
_LAST_RATE = 1e-2
_SWEEP_FIELDS = {
    "schedule.name": "exponential",
    "schedule.unit": "steps",
    "schedule.period": _STEPS - 1,
    "schedule.factor": _LAST_RATE / _FIRST_RATE,
    "schedule.staircase": False,
    "schedule.warmup_fraction": 0,
    "optimizer.learning_rate": _FIRST_RATE,
    "steps": _STEPS,
    "log_steps": 1,
    # A run always ends with an evaluation, so keep that short.
    "eval_epochs": None,
    "physics_events": 0,
    "data.eval_events": 10,
}


def run(flags: FlagValues) -> dict[str, Any]:
    """Train in a temporary folder while the learning rate rises, and plot the loss against it."""
    job = common.start_training_job(common.configuration(flags), common.with_set_flags(_SWEEP_FIELDS, flags))
    path = Path(flags.outdir, flags.figname)
    with tempfile.TemporaryDirectory() as scratch, figure(path) as (panel,):
        # A loss that ends as NaN is part of the answer.
        with contextlib.suppress(RunError):
            common.train_in(Path(scratch), job)
        records = [record for record in read_curves(Path(scratch), "train") if "loss" in record]
        if not records:
            raise RunError("not one step had a finite loss")
        panel.plot([record["learning_rate"] for record in records], [record["loss"] for record in records])
        panel.set(xscale="log", yscale="log" if flags.logscale else "linear", xlabel="learning rate", ylabel="loss")
    best = min(records, key=lambda record: record["loss"])
    return {"figure": str(path), "steps": len(records), "rate_at_lowest_loss": best["learning_rate"]}
