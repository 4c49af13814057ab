"""Recipe files: those users write, and the `config.yaml` of a run folder."""

from __future__ import annotations

from pathlib import Path

import yaml

from tf_examples.config.recipe import Recipe
from tf_examples.config.trees import Tree, parse_yaml
from tf_examples.errors import UsageError
from tf_examples.files import read_text, write_text

CONFIG_FILE = "config.yaml"
FORMAT_VERSION = 1


def read_recipe_file(path: Path) -> Tree:
    """The recipe's fields. The `run` section only records what happened, so it is dropped."""
    tree = parse_yaml(read_text(path), str(path))
    if not isinstance(tree, dict):
        raise UsageError(f"{path} should hold `key: value` lines")
    version = tree.pop("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade it")
    tree.pop("run", None)
    return tree


def write_recipe_file(path: Path, recipe: Recipe, run: Tree) -> None:
    fields = recipe.model_dump(mode="json")
    heading = {key: fields.pop(key) for key in ("family", "task", "model", "data")}
    tree = {"format_version": FORMAT_VERSION, **heading, **fields, "run": run}
    write_text(path, yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


def read_run_notes(path: Path) -> Tree:
    notes = parse_yaml(read_text(path), str(path)).get("run")
    return notes if isinstance(notes, dict) else {}
