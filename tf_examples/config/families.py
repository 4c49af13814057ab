"""The model families, read from their YAML files without importing Keras."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import yaml

from tf_examples.config.trees import Tree, merge
from tf_examples.errors import UsageError, suggest

CUSTOM = "custom"
_FOLDER = Path(__file__).parent.parent / "recipes"
_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Family:
    name: str
    presets: list[str]
    # Task name -> the module, in both `recipes` and `tasks`, that implements it. The first is the default.
    tasks: dict[str, str]
    recipes: dict[str, Tree]

    def recipe(self, name: str, task: str | None = None) -> Tree:
        """A named recipe with what it extends folded in, and `by_task` applied for `task` or its own task."""
        chain: list[Tree] = []
        parent: str | None = name
        while parent is not None:
            if parent not in self.recipes:
                raise UsageError(f"--recipe: {self.name} has no recipe {parent}; {suggest(parent, self.recipes)}")
            chain.insert(0, dict(self.recipes[parent]))
            parent = chain[0].pop("extends", None)
        task = task or next((link["task"] for link in reversed(chain) if "task" in link), next(iter(self.tasks)))
        tree: Tree = {}
        for link in chain:
            for_task = link.pop("by_task", {}).get(task, {})
            tree = override(override(tree, link), for_task)
        return {**tree, "family": self.name, "task": task}


def override(base: Tree, changes: Tree) -> Tree:
    """Merge, where a length in one unit replaces a length in the other."""
    for one, other in (("epochs", "steps"), ("eval_epochs", "eval_steps")):
        if changes.get(one) is not None or changes.get(other) is not None:
            base = {**base, one: None, other: None}
    return merge(base, changes)


@functools.cache
def families() -> dict[str, Family]:
    return {
        path.stem: Family(path.stem, **yaml.load(path.read_text(encoding="utf-8"), _SAFE_LOADER))
        for path in sorted(_FOLDER.glob("*.yaml"))
    }


def public_families() -> list[Family]:
    return [family for family in families().values() if family.presets]


def is_import_path(model: str) -> bool:
    return ":" in model


def family_of(model: str) -> Family:
    """The family behind `--model`: a family's name, a preset, or module:function."""
    if is_import_path(model):
        return families()[CUSTOM]
    known = {name: family for family in public_families() for name in (family.name, *family.presets)}
    if model not in known:
        raise UsageError(f"--model: no model is called {model}; {suggest(model, known)}")
    return known[model]
