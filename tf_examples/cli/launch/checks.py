"""Reads the command that `launch` is to start: for the cards that it needs, and for mistakes that need not queue.

This often runs on a login node. So it imports neither TensorFlow nor the user's code, and opens no data and no device.
"""

from __future__ import annotations

import dataclasses
import difflib
import importlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from tf_examples.cli.flags import HELP_FLAGS, FlagValues, options_from, parse
from tf_examples.cli.launch.jobs import parse_rank_counts
from tf_examples.cli.main import COMMANDS
from tf_examples.config.options import DEVICES, STRATEGIES, Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.resolve import is_recipe_file, resolve
from tf_examples.config.stored import CONFIG_FILE
from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.launch.job import Job, flag_value
from tf_examples.distributed.launch.volumes import own_arguments
from tf_examples.distributed.strategies import check_strategy
from tf_examples.engine.runtime import uses_jit
from tf_examples.errors import UsageError, suggest

_READ_A_TRAINED_MODEL = ("evaluate", "predict", "export")
_FOR_ONE_PROCESS = ("predict", "export")
# These start ranks of their own, as many as their `--np` says.
_START_RANKS = ("benchmark", "doctor")
# How much a program's name must resemble a command to be taken for a typing mistake. Two swapped letters pass this.
_LIKENESS = 0.75


@dataclasses.dataclass(frozen=True)
class _Reading:
    """What a command line says.

    Attributes:
        runs: The name and the options of each command that has a recipe. One of Habana's lines may mean two.
        device: The kind of device.
        strategy: The strategy.
        num_devices: The devices in each rank, if the line gives that.
        notes: What could not be read.
    """

    runs: Sequence[tuple[str, Options]] = ()
    device: str = "auto"
    strategy: str = "auto"
    num_devices: int | None = None
    notes: Sequence[str] = ()


def with_needs(job: Job, *, strict: bool) -> Job:
    """Returns the job with the device and the strategy that its command names.

    Args:
        job: The job.
        strict: Whether a flag that the command does not know is an error.
    """
    try:
        reading = _read(job)
    except UsageError:
        if strict:
            raise
        reading = _read_any_program(job.command)
    return dataclasses.replace(
        job,
        device=reading.device,
        devices_per_rank=(reading.num_devices or 1) * _inner_ranks(job),
        uses_horovod=reading.strategy == "horovod",
    )


def check_command(job: Job, *, sees_files: bool) -> list[str]:
    """Refuses a command of this package that its ranks would refuse for its flags, its model or its recipe.

    Args:
        job: The job.
        sees_files: Whether the job will see this host's files and no others, so that a missing recipe is a mistake.

    Returns:
        A sentence for each thing that cannot be checked from here.
    """
    reading = _read(job)
    notes = [*reading.notes, *_check_program(job.command[0], sees_files)]
    for name, options in reading.runs:
        _check_ranks(name, options, job.ranks)
        obstacle = _why_recipe_is_unknown(name, options, sees_files)
        if obstacle:
            notes.append(f"the model and the recipe were not checked, because {obstacle}")
            continue
        recipe = resolve(options, from_run=name in _READ_A_TRAINED_MODEL)
        _check_recipe(name, options, recipe, job.ranks)
    return notes


def _inner_ranks(job: Job) -> int:
    """The most ranks that the command itself starts on its host."""
    name, *arguments = own_arguments(job.command) or [""]
    counts = flag_value(arguments, "np")
    return max(parse_rank_counts(counts)) if name in _START_RANKS and counts else 1


def _check_program(program: str, sees_files: bool) -> list[str]:
    """Any program may be on the nodes alone, so only a word that looks like a mistake is questioned."""
    if not program or program.startswith("-"):
        raise UsageError(f"the command must come first after --, as in `-- train --model=resnet`, and not {program!r}")
    nearest = difflib.get_close_matches(program, COMMANDS, n=1, cutoff=_LIKENESS)
    if not nearest or "/" in program or shutil.which(program):
        return []
    doubt = f"{program} is neither a command nor a program here; did you mean {nearest[0]}?"
    if sees_files:
        raise UsageError(f"{doubt} If it is a program on the nodes, add --nocheck")
    return [doubt]


def _read(job: Job) -> _Reading:
    words = own_arguments(job.command)
    if not words or HELP_FLAGS.intersection(words):
        return _read_any_program(job.command)
    name, *arguments = words
    if name not in COMMANDS:
        raise UsageError(f"unknown command {name}; {suggest(name, COMMANDS)}")
    if name in ("habana", "resnet"):
        return _read_habana(arguments if name == "habana" else words, job.ranks)
    if name == "mlpf":
        return _read_mlpf(arguments)
    flagfile = flag_value(arguments, "flagfile")
    if flagfile and not Path(flagfile).exists():
        note = f"the command was not checked, because {flagfile} is not here"
        return dataclasses.replace(_read_any_program(arguments), notes=[note])
    return _read_own_command(name, arguments)


def _read_any_program(command: Sequence[str]) -> _Reading:
    """A script that calls `define_flags` has the flags of `train`. Another may mean something else by their names."""
    device = (flag_value(command, "device") or "").lower()
    strategy = "horovod" if "--use_horovod" in command else (flag_value(command, "strategy") or "").lower()
    count = flag_value(command, "num_devices") or ""
    return _Reading(
        device=device if device in DEVICES else "auto",
        strategy=strategy,
        num_devices=int(count) if count.isdecimal() else None,
    )


def _read_own_command(name: str, arguments: Sequence[str]) -> _Reading:
    flags = FlagValues()
    importlib.import_module(f"tf_examples.cli.{name}").define(flags)
    positional = parse(flags, arguments)
    if "recipe" not in flags:
        return _read_any_program(arguments)
    if positional:
        raise UsageError(f"unexpected argument {positional[0]!r}; flags are written --name=value")
    options = options_from(flags)
    return _Reading([(name, options)], options.device, options.strategy, options.num_devices)


def _read_habana(arguments: Sequence[str], ranks: int) -> _Reading:
    from tf_examples.interop.habana.translation import translate

    if not arguments or arguments[0].startswith("-"):
        raise UsageError("name the model first, as in `habana ssd --data_dir D`")
    # A dry run does without the script's configuration files where they are absent.
    translation = translate(arguments[0], [*arguments[1:], "--dry_run"], ranks)
    readings = [_read_own_command(name, flags) for name, *flags in translation.commands]
    # Only rank 0 runs a second command, on the run that the first has written.
    return readings[0]


def _read_mlpf(arguments: Sequence[str]) -> _Reading:
    from tf_examples.interop.mlpf import device_and_strategy

    device, strategy = device_and_strategy(arguments)
    return _Reading(device=device, strategy=strategy)


def _check_ranks(name: str, options: Options, ranks: int) -> None:
    if name in _FOR_ONE_PROCESS and ranks > 1:
        raise UsageError(f"{name} runs as one process; use --np=1")
    if options.world_size not in (None, ranks):
        raise UsageError(f"--world_size={options.world_size}, but --np={ranks}")
    if name in _READ_A_TRAINED_MODEL and not (options.model_dir or options.weights):
        raise UsageError(f"give {name} --model_dir, or --model with --weights")

    supported = KINDS[options.device].strategies if options.device in KINDS else STRATEGIES
    strategy = options.strategy
    if strategy == "auto" and (options.num_devices or 1) > 1:
        # Only this strategy has several devices in a process.
        strategy = "mirrored"
    if strategy != "auto":
        check_strategy(strategy, ranks, options.device, supported, options.num_devices)


def _why_recipe_is_unknown(name: str, options: Options, sees_files: bool) -> str | None:
    if options.plugin:
        return "a plug-in may add to them, and launch imports none"
    is_elsewhere = options.recipe and is_recipe_file(options.recipe) and not Path(options.recipe).expanduser().exists()
    if is_elsewhere and not sees_files:
        return f"{options.recipe} is not here"
    names_nothing = not (options.model or options.recipe)
    if options.model_dir and (names_nothing or name in _READ_A_TRAINED_MODEL):
        # An earlier job in the queue may still have to write it.
        if not Path(options.model_dir, CONFIG_FILE).expanduser().exists():
            return f"{options.model_dir} holds no run here"
        if options.task == "features":
            return "--task=features depends on the run's weights"
    elif names_nothing and name == "prepare":
        return "the command names none"
    return None


def _check_recipe(name: str, options: Options, recipe: Recipe, ranks: int) -> None:
    if options.device in KINDS:
        device = KINDS[options.device]()
        device.check_dtype(recipe.dtype)
        uses_jit(options.jit, device, recipe.sync_batch_norm)
    replicas = ranks * (options.num_devices or 1)
    if name in ("train", "benchmark") and options.batch_size and options.batch_size < replicas:
        raise UsageError(f"--batch_size={options.batch_size} is smaller than the {replicas} replicas")
