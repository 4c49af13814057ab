"""tf-examples list"""

from __future__ import annotations

import json

from tf_examples.cli.flags import FlagValues, add_flag
from tf_examples.config.families import public_families


def define(flags: FlagValues) -> None:
    add_flag(flags, "json", bool, False, "Print one JSON object.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    models = [
        {"name": family.name, "presets": family.presets, "tasks": [*family.tasks], "recipes": [*family.recipes]}
        for family in public_families()
    ]
    if flags.json:
        print(json.dumps({"models": models}))
        return
    for model in models:
        print(model["name"])
        for heading in ("presets", "tasks", "recipes"):
            print(f"  {heading:<8} {' '.join(model[heading])}")
