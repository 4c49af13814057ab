"""tf-examples benchmark"""

from __future__ import annotations

from typing import Any

from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from, print_result
from tf_examples.config.options import Options
from tf_examples.errors import UsageError


def define(flags: FlagValues) -> None:
    define_options(flags, leave_out=["checkpoint"])
    flags["steps"].help = "How many steps to time. Default: at least 5, for at least 5 seconds."
    add_flag(flags, "warmup_steps", int, 4, "Steps to take before timing, while the heap grows.", lower_bound=1)
    add_flag(flags, "np", str, None, "Rank counts to compare on this host, such as 1,2,4.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    options = options_from(flags)
    if flags.np is None:
        print_result(lambda: _measure(options, flags.warmup_steps))
        return
    from tf_examples.cli.launch.jobs import parse_rank_counts, program_of
    from tf_examples.config.resolve import resolve
    from tf_examples.distributed.launch.scaling import measure_scaling

    if options.num_devices:
        raise UsageError("--np compares processes; it does not go with --num_devices")
    recipe = resolve(options)
    own = ("np", "batch_size", "per_device_batch_size", "strategy", "set")
    passed_on = [flags[name].serialize() for name in flags if flags[name].present and name not in own]
    command = program_of(["benchmark", *passed_on, *(f"--set={assignment}" for assignment in flags.set)])
    each = None if options.batch_size else options.per_device_batch_size or recipe.batch_size
    counts = parse_rank_counts(flags.np)
    print_result(lambda: measure_scaling(command, counts, options.strategy, options.batch_size, each))


def _measure(options: Options, warmup_steps: int) -> dict[str, Any]:
    from tf_examples.config.resolve import resolve
    from tf_examples.engine import runtime

    recipe = resolve(options)
    started = runtime.start(options, recipe)
    from tf_examples.engine.benchmark import benchmark

    return benchmark(recipe, started, warmup_steps)
