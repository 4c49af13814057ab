"""tf-examples list"""

from __future__ import annotations

import json
from pathlib import Path

import yaml

from tf_examples.cli.flags import FlagValues, add_flag
from tf_examples.config.families import public_families
from tf_examples.config.options import Options

# Read here as a file, because importing `tf_examples.models` would start TensorFlow.
_CHECKPOINTS_FILE = Path(__file__).parents[1] / "models" / "convert" / "known_checkpoints.yaml"


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    add_flag(flags, "json", bool, False, "Print one JSON object.")
    add_flag(flags, "plugin", list, [], "A Python file or module whose models to list too. Repeatable.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Print the model families, and the checkpoints that are known to load."""
    if flags.plugin:
        from tf_examples.jobs import import_plugins

        import_plugins(Options(plugin=flags.plugin))
    models = [
        {"name": family.name, "presets": family.presets, "tasks": [*family.tasks], "recipes": [*family.recipes]}
        for family in public_families()
    ]
    checkpoints = yaml.safe_load(_CHECKPOINTS_FILE.read_bytes())
    if flags.json:
        print(json.dumps({"models": models, "checkpoints": checkpoints}))
        return
    for model in models:
        print(model["name"])
        for heading in ("presets", "tasks", "recipes"):
            print(f"  {heading:<8} {' '.join(model[heading])}")
        for checkpoint in checkpoints.get(model["name"], ()):
            print("  weights  {name} (--model={model} --task={task}: {about})".format(**checkpoint))
