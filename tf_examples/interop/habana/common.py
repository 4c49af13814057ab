"""What several of Habana's scripts share: meanings of flags, and reasons why one has no effect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.errors import UsageError
from tf_examples.interop.flags import parse_flags
from tf_examples.interop.habana.table import Line, OldFlag, Settings, choice, special, switch

ON_CPU = {"device": "cpu"}
ON_HPU = {"device": "hpu"}
HOROVOD = {"strategy": "horovod"}
TF_DISTRIBUTE = {"strategy": "multi_worker"}
DETERMINISTIC = {"deterministic": True}
SYNTHETIC = {"dataset": "synthetic"}
EVALUATE = {"command": "evaluate"}
PREDICT = {"command": "predict"}
THEN_PREDICT = {"then_predict": True}

ALWAYS_DONE = "that is always done"
ALWAYS_EVALUATES = "a run always ends with an evaluation"
ALWAYS_RESUMES = "a run always resumes from its own folder"
ALWAYS_SAVES = "a run always saves checkpoints"
FROM_LAUNCHER = "ranks and hosts come from the launcher"
FROM_RECORDS = "the validation records hold the ground truth"
INPUT_ARRANGES_ITSELF = "the input pipeline arranges itself"
IN_RUN_FOLDER = "logs and results are written into the run folder"
PROFILE_NEEDS_STEPS = "the profiler traces the steps that `train --profile_steps=FIRST,LAST` names"
SAVES_BY_TIME = "checkpoints are saved every ten minutes, or every --set checkpoint_steps"
WHOLE_EVALUATION = "an evaluation scores each example of the split once"

# The HPU's plug-in reads this variable to decide which operations it converts to bfloat16.
BF16_CONVERSION = "$TF_BF16_CONVERSION"


def dtype(names: str, default: str | None) -> OldFlag:
    """Return the flag for the precision."""
    precisions: dict[str, Settings] = {name: {"dtype": name} for name in ("bf16", "fp32", "fp16")}
    return choice(names, default, {**precisions, "bf16-basic": {"dtype": "bf16", BF16_CONVERSION: "basic"}})


def device(names: str) -> OldFlag:
    """Return a script's own flag for the kind of device."""
    return choice(names, None, {name: {"device": name} for name in ("hpu", "cpu", "gpu", "xpu", "auto")})


USE_HOROVOD = switch("use_horovod", HOROVOD)
NO_HPU = switch("no_hpu", ON_CPU)
BF16_CONFIG = special(
    "bf16_config_path", str, None, "use --dtype=bf16", lambda path, _: {"dtype": "bf16", BF16_CONVERSION: path}
)


def predictions_beside(text_file: Path) -> Path:
    """Return the folder that `predict` writes into, where a script is told to write one file."""
    return text_file.with_name(f"{text_file.name}.predictions")


def is_left_unread(path: str, name: str, line: Line) -> bool:
    """Return whether the file of the flag `name` is absent in a dry run, which may be far from the cluster."""
    if line.flags.dry_run and not Path(path).exists():
        line.without_effect[name] = f"{path} is not here, so its settings are missing from this dry run"
        return True
    return False


def times_ranks(value: float, line: Line) -> float:
    """For a rate that the script multiplies by the number of ranks."""
    return value * line.ranks


def over_ranks(value: int, line: Line) -> int:
    """For a number of steps that the script divides by the number of ranks."""
    return max(1, value // line.ranks)


def unless_zero(value: float, _: Line) -> float | None:
    """For a flag whose 0 means "not set"."""
    return value if value > 0 else None


def numbers(text: str, _: Line) -> list[float]:
    """For a list such as `240000,320000`."""
    try:
        return [float(part) for part in text.strip("[]").split(",")]
    except ValueError:
        raise UsageError(f"{text!r} should be numbers with commas between them") from None


def key_value_pairs(text: str, name: str) -> dict[str, str]:
    """Return the pairs of the flag `name`, whose value is such as `batch_size=4096,use_bfloat16=false`."""
    pairs: dict[str, str] = {}
    key = None
    for part in filter(None, text.split(",")):
        if "=" in part:
            key, _, value = (piece.strip() for piece in part.partition("="))
            pairs[key] = value
        elif key and pairs[key].startswith("["):
            pairs[key] += f",{part}"
        else:
            raise UsageError(f"--{name}: {part!r} should be key=value")
    return pairs


def translate_keys(values: Mapping[str, Any], keys: Sequence[OldFlag], origin: str, line: Line) -> Settings:
    """Return the settings for the keys inside a flag or a file, which are described as if they were flags."""
    known = {key.flag.name: key for key in keys}
    for name in values:
        if name not in known:
            raise UsageError(f"{origin}: the key {name} cannot be translated; the known ones are {', '.join(known)}")
    given = [f"--{name}={value}" for name, value in values.items() if value is not None]
    parsed = parse_flags([key.flag for key in keys], given)
    inner = Line(parsed, line.ranks)
    settings: Settings = {}
    for name, key in known.items():
        if parsed[name].present:
            settings |= key.translate(parsed[name].value, inner)
    line.without_effect |= {f"{origin.lstrip('-')}: {name}": reason for name, reason in inner.without_effect.items()}
    return settings
