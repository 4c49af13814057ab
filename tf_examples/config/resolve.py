"""From options to one frozen recipe.

Each layer overrides the ones before it: a named recipe or a stored run, then the user's recipe file, then the flags,
then `--set`.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf_examples.config.components import component_sections
from tf_examples.config.families import CUSTOM, Family, family_named, family_of, is_import_path, override
from tf_examples.config.options import FLAG_OF_RECIPE_KEY, Options
from tf_examples.config.recipe import DATA_PATHS, IMAGE_AND_MASK_PATHS, Recipe
from tf_examples.config.stored import CONFIG_FILE, is_run_record, read_recipe_file, states_current_format
from tf_examples.config.stretching import stretch_schedules
from tf_examples.config.trees import Tree, flatten, merge, nest, parse_yaml
from tf_examples.config.validation import validate
from tf_examples.console import warn
from tf_examples.errors import UsageError
from tf_examples.registry import LOGGERS

_DATA_LOCATIONS = ("dir", "dataset", "train", "eval")
_RATE = "optimizer.learning_rate"
_SET_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class _Base:
    """The recipe before any flag is applied.

    Attributes:
        tree: All of its settings.
        users_own: Those that come from the user's file or stored run.
        file: The user's recipe file, if there is one.
        named: The named recipe below the user's settings. It is empty for a stored run.
        lacks_weights: Whether that recipe is for fine-tuning, and has no checkpoint for the chosen model.
    """

    tree: Tree
    users_own: Tree
    file: str | None = None
    named: Tree = field(default_factory=dict)
    lacks_weights: bool = False


def resolve(options: Options, *, from_run: bool = False) -> Recipe:
    """Return the recipe that some options ask for.

    Args:
        options: The flags, or a Python caller's keyword arguments.
        from_run: Whether a trained run is read, rather than trained. The run in `--model_dir` is then the base, as it
            also is when neither `--model` nor `--recipe` is given.

    Raises:
        UsageError: A name or a key is unknown, or a value is wrong.

    Example:
        >>> resolve(Options(model="resnet", recipe="quick", epochs=3)).model.name
        'resnet8'
    """
    if options.model_dir and (from_run or not (options.model or options.recipe)):
        base = _stored_base(options, from_run)
    else:
        base = _named_base(options)

    flag_values = options.recipe_values()
    changes = [nest(key, value) for key, value in (*flag_values.items(), *assignments(options.set))]
    tree = _without_replaced_data(base.tree, options)
    from_flags: Tree = {}
    for change in changes:
        tree = override(tree, change)
        from_flags = merge(from_flags, change)
    if options.task and is_import_path(options.task):
        tree = {**tree, "task_class": options.task}

    tree = copy.deepcopy(tree)  # the next steps edit it, and parts of it belong to the family or the caller
    _drop_inherited_settings(tree, base, set(flatten(from_flags)))
    _make_paths_absolute(tree)
    if isinstance(tree.get("small_data"), dict):
        for key in ("epochs", "batch_size"):
            tree["small_data"].setdefault(key, base.named.get(key))
    user_keys = flatten(merge(base.users_own, from_flags))
    if options.model and options.model != tree.get("family"):
        user_keys["model.name"] = options.model
    if not tree.get("as_written"):
        stretch_schedules(tree, base.named, user_keys)
    flag_names = {key: f"--{FLAG_OF_RECIPE_KEY[key]}" for key in flag_values}
    recipe = validate(tree, user_keys, flag_names, base.file)
    _refuse_settings_of_unused_loggers(recipe, from_flags)
    _refuse_two_warmups(recipe)
    if base.lacks_weights and "model.weights" not in user_keys:
        raise UsageError(
            f"the recipe is for fine-tuning, and has no checkpoint of {recipe.model.name}. "
            "Give --weights, or --set model.weights=null to train from scratch"
        )
    return _with_rates_in_proportion(recipe, flatten(base.users_own), flatten(from_flags))


def is_recipe_file(name: str) -> bool:
    """Return whether `--recipe=name` means a file, and not one of the family's recipes."""
    return name.lower().endswith((".yaml", ".yml")) or "/" in name


def _stored_base(options: Options, from_run: bool) -> _Base:
    path = Path(str(options.model_dir)).expanduser() / CONFIG_FILE
    if not path.is_file():
        raise UsageError(f"--model_dir: {path} does not exist, so there is no run to read. For a new run give --model")
    tree = read_recipe_file(path)
    stored_model = flatten(tree).get("model.name")
    if options.model and is_import_path(options.model):
        tree = merge(tree, {"model": {"name": options.model}})
    elif options.model and options.model not in (tree.get("family"), stored_model):
        raise UsageError(f"--model={options.model}, but {path.parent} holds {stored_model}")
    if options.task and not is_import_path(options.task) and options.task != tree.get("task"):
        raise UsageError(f"--task={options.task}, but {path.parent} holds a run of {tree.get('task')}")
    if from_run:
        tree = _without_training_needs(tree)
    return _Base(tree, users_own=tree)


def _without_training_needs(tree: Tree) -> Tree:
    """A trained run is read without its first weights, which may be gone, and without its optimizer's plug-in."""
    tree = merge(tree, {"model": {"weights": None}})
    for section in component_sections(tree):
        if section.name not in section.registry:
            section.values.clear()
    if any(name not in LOGGERS for name in [*tree.get("loggers", ()), *tree.get("logging", ())]):
        tree |= {"loggers": [], "logging": {}}
    return tree


def _named_base(options: Options) -> _Base:
    """A named recipe of the family, with the user's recipe file, if any, laid over it."""
    name = options.recipe or "reference"
    file = name if is_recipe_file(name) else None
    own = _read_users_recipe(file) if file else {}
    if file:
        name = str(own.pop("extends", "reference"))

    family = _choose_family(options, own)
    task = options.task if options.task and not is_import_path(options.task) else own.get("task")
    preset = _chosen_preset(options, own, family)
    name = family.preset_recipes.get(str(preset), {}).get(name, name)
    named = family.recipe(name, task)
    if file and is_run_record(Path(file).expanduser()):
        named = {"task": named["task"]}  # what the run did not have must not come in from today's `reference`
    elif _model_name(own) == family.name:
        del own["model"]["name"]  # a family's name leaves the size to the recipe

    fine_tunes = "weights" in named.get("model", {}) or (name == "finetune" and not family.is_users_own)
    if preset:
        named = {**named, "model": family.at_own_size(named.get("model", {}), preset)}
    lacks_weights = fine_tunes and "weights" not in named.get("model", {})
    tree = {**override(named, own), "family": family.name, "task": named["task"]}
    if preset:
        tree = merge(tree, {"model": {"name": preset}})
    elif _model_name(tree) is None and family.constructor:
        tree = merge(tree, {"model": {"name": family.name}})
    return _Base(tree, own, file, named, lacks_weights)


def _chosen_preset(options: Options, own: Tree, family: Family) -> Any:
    """The model that `--set`, `--model` or the user's file names, unless that is only the family."""
    for name in (dict(assignments(options.set)).get("model.name"), options.model, _model_name(own)):
        if name not in (None, family.name):
            return name
    return None


def _model_name(tree: Tree) -> Any:
    return flatten(tree).get("model.name")


def _read_users_recipe(file: str) -> Tree:
    tree = read_recipe_file(Path(file).expanduser())
    for section in ("model", "data"):
        if tree.get(section) is None:
            tree.pop(section, None)  # a section that is left empty changes nothing
    if isinstance(tree.get("model"), str):
        tree["model"] = {"name": tree["model"]}
    return tree


def _choose_family(options: Options, own: Tree) -> Family:
    if options.model:
        family = family_of(options.model)
    elif "family" in own:
        family = family_named(own["family"])
    elif _model_name(own):
        family = family_of(str(_model_name(own)))
    else:
        raise UsageError("--model is missing; `tf-examples list` shows the choices")
    if own.get("family", family.name) != family.name and family.name != CUSTOM:
        raise UsageError(f"{options.recipe} is a recipe for {own['family']}, not for --model={options.model}")
    return family


def _without_replaced_data(tree: Tree, options: Options) -> Tree:
    """Data that a flag names takes the place of the recipe's, wherever that was."""
    if options.data_dir or options.dataset or options.train_data or options.image_dir:
        # Only some tasks have these.
        own_folders = [key for key in (*IMAGE_AND_MASK_PATHS, "eval_dataset") if key in (tree.get("data") or ())]
        return merge(tree, {"data": dict.fromkeys([*_DATA_LOCATIONS, *own_folders])})
    if options.eval_data:
        return merge(tree, {"data": {"dataset": None}})
    return tree


def _drop_inherited_settings(tree: Tree, base: _Base, flag_keys: set[str]) -> None:
    """Choosing another optimizer or schedule leaves behind the settings that only the replaced one has.

    A setting that the user gave for the chosen one stays, so that validation refuses it.
    """
    file_keys = set(flatten(base.users_own)) if base.file else set()
    for section in component_sections(tree):
        for key in section.foreign_keys():
            dotted_key = f"{section.path}.{key}"
            if dotted_key in flag_keys:
                continue
            if base.file and dotted_key in file_keys and f"{section.path}.name" not in flag_keys:
                if states_current_format(Path(base.file).expanduser()):
                    continue
                warn(f"{base.file}: {dotted_key} is not a setting of {section.name}, and has no effect; remove it")
            del section.values[key]


def _make_paths_absolute(tree: Tree) -> None:
    """So that the stored recipe finds its data from any working directory."""
    data = tree.get("data")
    if not isinstance(data, dict):
        return
    for key in DATA_PATHS:
        if not isinstance(data.get(key), str | int | float | Path):
            continue
        path = str(data[key])
        if "://" in path:
            raise UsageError(f"data.{key}={path} is a URL; copy or mount the data, and give its local path")
        data[key] = str(Path(path).expanduser().absolute())


def _refuse_settings_of_unused_loggers(recipe: Recipe, from_flags: Tree) -> None:
    for name in from_flags.get("logging", ()):
        if name not in recipe.loggers:
            raise UsageError(f"logging.{name} is set, but {name} is not one of --loggers")


def _refuse_two_warmups(recipe: Recipe) -> None:
    for prefix, part in recipe.part_sections().items():
        given = [f"{prefix}schedule.{name}" for name in part.schedule.warmup_fields()]
        if len(given) > 1 and not recipe.as_written:
            raise UsageError(f"give only one of {' and '.join(given)}")


def _with_rates_in_proportion(recipe: Recipe, from_file: Tree, from_flags: Tree) -> Recipe:
    """A new `learning_rate` moves each further part's rate by the same factor, unless that was given along with it.

    Args:
        recipe: The checked recipe.
        from_file: The dotted keys and values of the user's file or stored run.
        from_flags: Those of the flags.
    """
    rate = recipe.optimizer.learning_rate
    given_with_it = from_flags if _RATE in from_flags else {**from_file, **from_flags}
    if rate is None or _RATE not in given_with_it:
        return recipe
    changes = {}
    for name, part in recipe.parts.items():
        rate_keys = {f"parts.{name}.{_RATE}", f"parts.{name}.optimizer.base_rate"}
        if rate_keys & given_with_it.keys():
            continue
        # The main rate that this part's was chosen beside.
        old_rate = from_file.get(_RATE) if rate_keys & from_file.keys() else None
        if old_rate is None:
            old_rate = recipe.optimizer.model_copy(update={"learning_rate": None}).peak_rate(recipe.batch_size)
        if float(old_rate) != rate:
            proportion = part.optimizer.peak_rate(recipe.batch_size) / float(old_rate) if old_rate else 1.0
            changes[f"parts.{name}.{_RATE}"] = rate * proportion
    return recipe.with_changes(changes) if changes else recipe


def assignments(given: Sequence[str] | Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted keys and the values of `--set`, given as `key=value` texts or as a dictionary."""
    if isinstance(given, Mapping):
        yield from given.items()
        return
    texts = [given] if isinstance(given, str) else given
    for assignment in texts:
        key, equals_sign, text = assignment.partition("=")
        if not equals_sign or not key.strip():
            raise UsageError(f"--set {assignment}: expected key=value")
        yield key.strip(), _parse_value(text, f"--set {key}")


def _parse_value(text: str, origin: str) -> Any:
    """Lists, numbers, booleans and null are parsed. Anything else stays the text that was typed."""
    if text.startswith(("[", "{", '"', "'")):
        return parse_yaml(text, origin)
    if text.lower() in _SET_WORDS:
        return _SET_WORDS[text.lower()]
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(text)
    return text
