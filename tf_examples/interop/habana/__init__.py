"""`tf-examples habana MODEL` and `tf-examples resnet`: the command lines of Habana's Model-References, translated.

`scripts.py` has the table of the scripts, `table.py` the kinds of entry in it, and `translation.py` reads it.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tf_examples.cli.flags import HELP_FLAGS
from tf_examples.cli.main import COMMANDS, dispatch
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError
from tf_examples.files import write_text
from tf_examples.interop.flags import print_help
from tf_examples.interop.habana.common import predictions_beside
from tf_examples.interop.habana.scripts import SCRIPTS, script_for
from tf_examples.interop.habana.translation import flags_of, translate

PREDICTIONS_FILE = "predictions.jsonl"


def main(arguments: Sequence[str]) -> int:
    """Print the command that means the same as a script's, run it, and return its status. The model comes first."""
    if not arguments or arguments[0].startswith("-"):
        models = f"MODEL is one of {', '.join(SCRIPTS)}, or a preset of one."
        if not HELP_FLAGS.intersection(arguments):
            raise UsageError(f"name the model first, as in `tf-examples habana ssd --data_dir D`. {models}")
        print(f"usage: tf-examples habana MODEL [FLAGS]\n\n{COMMANDS['habana']}\n\n{models}")
        return 0
    model, *rest = arguments
    if HELP_FLAGS.intersection(rest):
        script = script_for(model)
        print_help(f"habana {model}", f"Run a command line of Habana's {script.files}.", flags_of(script))
        return 0

    world = discover()
    translation = translate(model, rest, world.size)
    if world.rank == 0:
        for note in translation.notes:
            print(f"note: {note}", file=sys.stderr)
        stream = sys.stdout if translation.is_dry_run else sys.stderr
        for command in translation.commands:
            print(shlex.join(["tf-examples", *command]), file=stream, flush=True)
    if translation.is_dry_run:
        return 0

    os.environ.update(translation.environment)
    first, *later = translation.commands
    status = dispatch(first)
    if world.rank == 0:
        for command in later:
            status = status or dispatch(command)
        if translation.text_file and not status:
            _write_plain_lines(Path(translation.text_file))
    return status


def _write_plain_lines(path: Path) -> None:
    rows = (predictions_beside(path) / PREDICTIONS_FILE).read_text(encoding="utf-8").split("\n")
    write_text(path, "".join(f"{json.loads(row)['text']}\n" for row in rows if row))
