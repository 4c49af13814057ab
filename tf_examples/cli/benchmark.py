"""tf-examples benchmark"""

from __future__ import annotations

from typing import Any

from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from, print_result
from tf_examples.config.options import REPEATABLE_FLAGS, Options
from tf_examples.errors import UsageError


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    define_options(flags, leave_out=["checkpoint", "loggers", "dry_run"])
    flags["steps"].help = "How many steps to time. Default: at least 5, for at least 5 seconds."
    add_flag(flags, "warmup_steps", int, 4, "Steps to take before timing, while the heap grows.", lower_bound=1)
    add_flag(flags, "np", str, None, "Rank counts to compare on this host, such as 1,2,4.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Time the training step, and print the result."""
    from tf_examples.jobs import run_benchmark

    options = options_from(flags)
    if flags.np is None:
        print_result(lambda: run_benchmark(options, flags.warmup_steps))
    else:
        print_result(lambda: _compare_rank_counts(flags, options))


def _compare_rank_counts(flags: FlagValues, options: Options) -> dict[str, Any]:
    """Launch this same command once for each count of --np."""
    from tf_examples.cli.launch.jobs import parse_rank_counts, program_of
    from tf_examples.config.resolve import resolve
    from tf_examples.distributed.launch.scaling import measure_scaling
    from tf_examples.jobs import import_plugins

    if options.num_devices:
        raise UsageError("--np compares processes; it does not go with --num_devices")
    import_plugins(options)
    recipe = resolve(options)
    set_for_each_count = ("np", "batch_size", "per_device_batch_size", "strategy")
    passed_on = []
    for name in flags:
        if name in REPEATABLE_FLAGS:
            passed_on += [f"--{name}={value}" for value in flags[name].value or ()]
        elif flags[name].present and name not in set_for_each_count:
            passed_on.append(flags[name].serialize())
    per_device_batch_size = None if options.batch_size else options.per_device_batch_size or recipe.batch_size
    command = program_of(["benchmark", *passed_on])
    counts = parse_rank_counts(flags.np)
    return measure_scaling(command, counts, options.strategy, options.batch_size, per_device_batch_size)
