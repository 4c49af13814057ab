"""The flags of Habana's script for Wide & Deep."""

from __future__ import annotations

from tf_examples.interop.habana import common
from tf_examples.interop.habana.table import Line, Script, Settings, no_effect, special, switch, to

# After the warm-up the deep part's rate is halved twice, and once more at this epoch.
_LAST_DROP = 13


def _warmup(epochs: float, _: Line) -> Settings:
    return {"schedule.warmup_epochs": epochs, "schedule.boundaries": [epochs, epochs, max(epochs, _LAST_DROP)]}


WIDE_DEEP = Script(
    "main.py for Wide & Deep",
    {"model": "wide_deep", "recipe": "outbrain"},
    [
        to("train_data_pattern", str, None, "train_data"),
        to("eval_data_pattern", str, None, "eval_data"),
        to("model_dir", str, None, "model_dir"),
        to("global_batch_size", int, 131_072, "batch_size"),
        to("eval_batch_size", int, 131_072, "eval_batch_size", common.over_ranks),
        to("num_epochs", float, 20, "epochs"),
        common.dtype("dtype", "bf16"),
        common.device("device"),
        common.USE_HOROVOD,
        to("linear_learning_rate", float, 0.02, "parts.wide.optimizer.learning_rate"),
        to("deep_learning_rate", float, 1.2e-4, "learning_rate"),
        special("deep_warmup_epochs", float, 6, "use --set schedule.warmup_epochs", _warmup),
        switch("evaluate", common.EVALUATE),
        switch("benchmark", {"command": "benchmark"}),
        special("benchmark_warmup_steps", int, 500, "use `tf-examples benchmark`", lambda n, _: {"untimed_steps": n}),
        special("benchmark_steps", int, 1000, "use `tf-examples benchmark`", lambda n, _: {"timed_steps": n}),
        to("log_every", int, 100, "log_steps"),
        *no_effect("the columns' types are read from the records", values=["transformed_metadata_path"]),
        *no_effect(common.IN_RUN_FOLDER, values=["results_dir"]),
        *no_effect(common.ALWAYS_RESUMES, switches=["use_checkpoint"]),
    ],
)
