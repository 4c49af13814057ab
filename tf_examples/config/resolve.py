"""From options to one checked recipe: a named or stored recipe, then a user's file, then flags, then --set."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from tf_examples.config.families import CUSTOM, Family, families, family_of, is_import_path, override
from tf_examples.config.options import Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.stored import CONFIG_FILE, read_recipe_file
from tf_examples.config.trees import Tree, flatten, merge, nest, parse_yaml
from tf_examples.errors import UsageError, suggest

_LOCATIONS = ("dir", "dataset", "train", "eval")
_PATH_FIELDS = ("dir", "train", "eval", "labels")
_FLAG_OF_KEY = {f.metadata["recipe_key"]: f.name for f in dataclasses.fields(Options) if f.metadata["recipe_key"]}


def resolve(options: Options, *, from_run: bool = False) -> Recipe:
    """With `from_run`, or with neither --model nor --recipe, the run folder's own recipe is the base."""
    if options.model_dir and (from_run or not (options.model or options.recipe)):
        tree = own = _stored_tree(options)
    else:
        tree, own = _chosen_tree(options)
    flags = {key: getattr(options, flag) for key, flag in _FLAG_OF_KEY.items() if getattr(options, flag) is not None}
    if options.fits_memory:
        flags["accumulation_steps"] = 1  # until the model is built
    if options.data_dir or options.dataset or options.train_data:
        tree = merge(tree, {"data": dict.fromkeys(_LOCATIONS)})
    elif options.eval_data:
        tree = merge(tree, {"data": {"dataset": None}})
    for key, value in (*flags.items(), *assignments(options.set)):
        tree, own = override(tree, nest(key, value)), merge(own, nest(key, value))
    recipe = validate(tree, {key: f"--{_FLAG_OF_KEY[key]}" for key in flags}, options.recipe)
    recipe._given = set(flatten(own))
    for name in _PATH_FIELDS:
        if (path := getattr(recipe.data, name)) is not None:
            if "://" in path:
                raise UsageError(f"data.{name}={path} is a URL; copy or mount the data, and give its local path")
            setattr(recipe.data, name, str(Path(path).expanduser().absolute()))
    return recipe


def implementation(family: str, task: str) -> str:
    """The name of the modules that hold a task's recipe class and its Task."""
    tasks = _family_named(family).tasks
    if not isinstance(task, str) or task not in tasks:
        raise UsageError(f"--task: {family} has no task {task}; {suggest(str(task), tasks)}")
    return tasks[task]


def validate(tree: Tree, flag_names: Mapping[str, str] | None = None, origin: str | None = None) -> Recipe:
    module = implementation(str(tree.get("family")), tree.get("task", ""))
    kind: type[Recipe] = importlib.import_module(f"tf_examples.tasks.{module}.config").RECIPE
    try:
        recipe = kind.model_validate(tree)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        where = f" (recipe {origin})" if origin and Path(origin).is_file() else ""
        if problem["type"] == "extra_forbidden":
            raise UsageError(f"unknown recipe key {key}{where}; {_nearest_key(key, kind)}") from None
        name = (flag_names or {}).get(key, key)
        value = "" if problem["type"] == "missing" or not key else f"={problem['input']!r}"
        raise UsageError(f"{name or 'recipe'}{value}{where}: {problem['msg']}") from None
    if (recipe.epochs is None) == (recipe.steps is None):
        raise UsageError("a recipe needs its length as either epochs or steps")
    return recipe


def _family_named(name: Any) -> Family:
    if not isinstance(name, str) or name not in families():
        raise UsageError(f"no family is called {name}; {suggest(str(name), families())}")
    return families()[name]


def _stored_tree(options: Options) -> Tree:
    path = Path(str(options.model_dir)).expanduser() / CONFIG_FILE
    if not path.is_file():
        raise UsageError(f"--model_dir: {path} does not exist, so there is no run to read. For a new run give --model")
    tree = read_recipe_file(path)
    if options.model and is_import_path(options.model):
        return merge(tree, {"model": {"name": options.model}})
    if options.model and options.model not in (tree.get("family"), flatten(tree).get("model.name")):
        raise UsageError(f"--model={options.model}, but {path.parent} holds {flatten(tree).get('model.name')}")
    return tree


def _chosen_tree(options: Options) -> tuple[Tree, Tree]:
    """The whole recipe, and the part of it that is from the user's file."""
    name = options.recipe or "reference"
    own: Tree = {}
    if name.lower().endswith((".yaml", ".yml")) or "/" in name:
        own = read_recipe_file(Path(name).expanduser())
        # A section left empty changes nothing.
        own = {key: value for key, value in own.items() if value is not None or key not in ("model", "data")}
        if isinstance(own.get("model"), str):
            own["model"] = {"name": own["model"]}
        name = str(own.pop("extends", "reference"))
    named_in_file = flatten(own).get("model.name")
    if options.model:
        family = family_of(options.model)
    elif "family" in own:
        family = _family_named(own["family"])
    elif named_in_file:
        family = family_of(str(named_in_file))
    else:
        raise UsageError("--model is missing; `tf-examples list` shows the choices")
    if own.get("family", family.name) != family.name and family.name != CUSTOM:
        raise UsageError(f"{options.recipe} is a recipe for {own['family']}, not for --model={options.model}")
    base = family.recipe(name, options.task or own.get("task"))
    if named_in_file == family.name:
        del own["model"]["name"]
    # A file that names its own model is complete in that respect: another preset's arguments do not carry over.
    if flatten(own).get("model.name") not in (None, flatten(base).get("model.name")):
        base = {**base, "model": {}}
    tree = {**override(base, own), "family": family.name, "task": base["task"]}
    if options.model and options.model not in (family.name, flatten(tree).get("model.name")):
        tree["model"] = {**own.get("model", {}), "name": options.model}
    return tree, own


def assignments(given: Sequence[str] | Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The keys and values of --set."""
    if isinstance(given, Mapping):
        yield from given.items()
        return
    for assignment in [given] if isinstance(given, str) else given:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set {assignment}: expected key=value")
        yield key.strip(), _parse_value(text, f"--set {key}")


def _parse_value(text: str, origin: str) -> Any:
    """Lists, numbers, booleans and null are parsed; anything else stays the text that was typed."""
    if text.startswith(("[", "{", '"', "'")):
        return parse_yaml(text, origin)
    words = {"true": True, "false": False, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def _known_keys(kind: type[pydantic.BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, pydantic.BaseModel):
            yield from _known_keys(field.annotation, f"{prefix}{name}.")
        yield prefix + name


def _nearest_key(key: str, kind: type[Recipe]) -> str:
    known = list(_known_keys(kind))
    # The commonest slip is the right name in the wrong section.
    same_name = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    return f"did you mean {(same_name or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]}?"
