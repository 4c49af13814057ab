"""Recipe files: those that users write, and the `config.yaml` of a run folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from tf_examples.config.components import component_sections
from tf_examples.config.families import families
from tf_examples.config.format_1 import with_format_1_behaviour
from tf_examples.config.recipe import Recipe
from tf_examples.config.trees import Tree, merge, nest, parse_yaml
from tf_examples.console import warn
from tf_examples.errors import UsageError
from tf_examples.files import read_text, write_text

CONFIG_FILE = "config.yaml"
FORMAT_VERSION = 2
# A file that states no version may have been written for any release, so it is read as the first format.
_FIRST_VERSION = 1
# These come first in a written file, where a reader looks for them.
_HEADING = ("family", "task", "model", "data")
# A run that does not state this field is from before there was one, and did not round.
ROUND_PIXELS = "data.round_pixels"
_TASKS_THAT_ROUND = ("image_classification", "image_translation", "segmentation")


def read_recipe_file(path: Path) -> Tree:
    """Return a file's recipe fields, in the current format. The `run` section is a record, so it is left out."""
    tree = _read_tree(path)
    is_hand_written = "format_version" not in tree
    version = tree.pop("format_version", _FIRST_VERSION)
    if version not in range(_FIRST_VERSION, FORMAT_VERSION + 1):
        raise UsageError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade it")
    if not is_hand_written and tree.get("jet_algorithm") and "jet_radius" not in tree:
        # A run of particle flow from before the radius followed the data. Its scores keep their meaning.
        tree["jet_radius"] = 0.7 if tree["jet_algorithm"] == "ee_genkt" else 0.4
    is_of_a_run = tree.pop("run", None) is not None and "extends" not in tree
    if version == _FIRST_VERSION:
        _migrate_from_format_1(tree, path, is_hand_written)
        if not is_hand_written:
            tree = with_format_1_behaviour(tree)
    if is_of_a_run and _has_pictures_to_round(tree):
        tree = merge(nest(ROUND_PIXELS, False), tree)
    return tree


def _has_pictures_to_round(tree: Tree) -> bool:
    family = families().get(str(tree.get("family")))
    return family is not None and family.tasks.get(str(tree.get("task"))) in _TASKS_THAT_ROUND


def _migrate_from_format_1(tree: Tree, path: Path, is_hand_written: bool) -> None:
    """Format 1 has the settings of all optimizers and schedules in one section, and uses those of the chosen one."""
    for section in component_sections(tree):
        if "name" not in section.values:
            continue  # the name comes from the recipe that this one extends
        for key in section.foreign_keys():
            value = section.values.pop(key)
            if is_hand_written and value != section.default_of(key):
                warn(f"{path}: {section.path}.{key} is not a setting of {section.name}, and has no effect; remove it")


def states_current_format(path: Path) -> bool:
    """Return whether a recipe file says that it is written in the current format."""
    return _read_tree(path).get("format_version") == FORMAT_VERSION


def is_run_record(path: Path) -> bool:
    """Return whether a recipe file was written by a run, and so holds every setting itself."""
    tree = _read_tree(path)
    return "run" in tree and "extends" not in tree


def recipe_as_tree(recipe: Recipe) -> Tree:
    """Return every field of a recipe as JSON values, in the order in which a file shows them."""
    fields = recipe.model_dump(mode="json")
    heading = {key: fields.pop(key) for key in _HEADING}
    return {**heading, **fields}


def write_recipe_file(path: Path, recipe: Recipe, run_notes: Tree) -> None:
    """Write a recipe that repeats the run. `run_notes` record how it ran, and are not read back as settings."""
    tree = {"format_version": FORMAT_VERSION, **recipe_as_tree(recipe), "run": run_notes}
    write_text(path, yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


def read_run_notes(path: Path) -> Tree:
    """Return the `run` section of a run's `config.yaml`. A file that a user wrote has none."""
    notes = _read_tree(path).get("run")
    return notes if isinstance(notes, dict) else {}


def _read_tree(path: Path) -> Tree:
    tree: Any = parse_yaml(read_text(path), str(path))
    if not isinstance(tree, dict):
        raise UsageError(f"{path} should hold `key: value` lines")
    return tree
