"""tf-examples prepare"""

from __future__ import annotations

import dataclasses
from typing import Any

from tf_examples.cli.flags import FlagValues, define_options, options_from, print_result
from tf_examples.config.options import Options

# Image classification's reader serves when no model is named.
_DEFAULT_MODEL = "resnet"


def define(flags: FlagValues) -> None:
    define_options(flags, leave_out=["checkpoint"])


def run(flags: FlagValues, arguments: list[str]) -> None:
    options = options_from(flags)
    if not (options.model or options.recipe or options.model_dir):
        options = dataclasses.replace(options, model=_DEFAULT_MODEL)
    print_result(lambda: _prepare(options))


def _prepare(options: Options) -> dict[str, Any]:
    from tf_examples.config.resolve import resolve
    from tf_examples.distributed.devices.base import import_tensorflow, quiet_start
    from tf_examples.engine.runtime import cache_dir_of

    recipe = resolve(options)
    with quiet_start():
        import_tensorflow().config.list_logical_devices()
    from tf_examples.engine.assembly import Given, open_task

    opened = open_task(recipe, Given(), cache_dir_of(options), needs_training_split=False)
    splits = opened.splits
    return {
        "train_examples": len(splits.train or ()),
        "eval_examples": len(splits.eval or ()),
        **opened.record["facts"],
    }
