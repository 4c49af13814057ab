"""From flags and files to one recipe."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.stored import write_recipe_file


def from_file(text, encoding="utf-8", **flags):
    Path("mine.yaml").write_bytes(text.encode(encoding))
    return resolve(Options(recipe="mine.yaml", **flags))


def test_a_preset_fixes_the_size_and_a_family_leaves_it_to_the_recipe():
    assert resolve(Options(model="resnet", recipe="quick")).model.name == "resnet8"
    assert resolve(Options(model="resnet34", recipe="tiny")).model.model_dump() == {"name": "resnet34", "weights": None}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_overrides_what_it_extends_and_flags_override_the_file(encoding):
    text = "extends: quick\r\nmodel: resnet\r\nseed: 3\r\nbatch_size: 8\r\noptimizer: {weight_decay: 1e-3}\r\n"
    recipe = from_file(text, encoding, batch_size=16, steps=9, set=["seed=4"])
    assert (recipe.model.name, recipe.optimizer.nesterov, recipe.optimizer.weight_decay) == ("resnet8", True, 1e-3)
    assert (recipe.batch_size, recipe.seed, recipe.steps, recipe.epochs) == (16, 4, 9, None)


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="/\0"), min_size=1))
def test_a_stored_recipe_reads_back_the_same_whatever_its_paths_hold(name):
    recipe = resolve(Options(model="resnet", recipe="lars", data_dir=f"/data/{name}"))
    write_recipe_file(Path("config.yaml"), recipe, {})
    assert resolve(Options(recipe="./config.yaml")).model_dump() == recipe.model_dump()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"model": "resnett50"}, "did you mean resnet50"),
        ({"model": None}, "--model is missing"),
        ({"recipe": "quik"}, "did you mean quick"),
        ({"recipe": "gone.yaml"}, "cannot read gone.yaml"),
        ({"task": "translation"}, "--task: resnet has no task translation"),
        ({"set": ["optimizer.momentun=0.8"]}, "did you mean optimizer.momentum"),
        ({"set": ["momentum=0.8"]}, "did you mean optimizer.momentum"),
        ({"set": ["seed"]}, "expected key=value"),
        ({"set": ["ema_decay=nan"]}, "ema_decay"),
        ({"batch_size": 0}, "--batch_size=0"),
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"dtype": "int8"}, "--dtype=int8 is not one of"),
        ({"data_dir": "s3://bucket/data"}, "is a URL"),
    ],
)
def test_bad_flags_are_named(flags, words):
    with pytest.raises(UsageError, match=words):
        resolve(Options(**{"model": "resnet", **flags}))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed: 1\nseed: 2\n", "line 2: seed is given twice"),
        ("seed: [1\n", "mine.yaml, line 2"),
        ("- seed\n", "should hold `key: value` lines"),
        ("sede: 1\n", r"sede \(recipe mine.yaml\); did you mean seed"),
        ("seed: !!python/object/apply:os.getpid []\n", "could not determine a constructor"),
        ("a: &a [*a, *a]\n", "more than the limit of 100,000 values"),
        ("format_version: 3\n", "format version 3"),
        ("family: cifar_cnn\n", "a recipe for cifar_cnn"),
    ],
)
def test_bad_files_are_named(text, words):
    with pytest.raises(UsageError, match=words):
        from_file(text, model="resnet")


def test_a_recipe_is_frozen_and_changes_make_a_new_one():
    recipe = resolve(Options(model="resnet", recipe="quick", set={"data.flip": False}))
    with pytest.raises(ValueError, match="frozen"):
        recipe.data.image_size = 5
    changed = recipe.with_defaults({"data.image_size": 5, "data.flip": True})
    assert (changed.data.image_size, changed.data.flip) == (5, False)
    assert recipe.data.image_size != 5


def test_another_optimizer_keeps_the_shared_settings_and_leaves_the_rest_behind():
    sgd = resolve(Options(model="resnet", recipe="quick")).optimizer
    adam = resolve(Options(model="resnet", recipe="quick", set=["optimizer.name=adam"])).optimizer
    assert sgd.nesterov and "nesterov" not in adam.model_dump()
    assert adam.weight_decay == sgd.weight_decay > 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["optimizer.beta_1=0.5"], "optimizer.beta_1 is not a setting of sgd, only of adam, adamw, lamb"),
        (["optimizer.momentum=0.5", "optimizer.name=adam"], "optimizer.momentum is not a setting of adam"),
        (["schedule.name=step", "schedule.decay_start=3"], "schedule.decay_start is not a setting of step"),
        (["parts.other.optimizer.rho=0.5"], "parts.other.optimizer.rho is not a setting of adam"),
    ],
)
def test_a_setting_that_the_chosen_component_would_ignore_is_refused(settings, words):
    with pytest.raises(UsageError, match=words):
        resolve(Options(model="resnet", recipe="quick", set=settings))


@pytest.mark.parametrize("section", ["{name: sgd, beta_1: 0.5}", "{beta_1: 0.5}"])
def test_a_file_of_the_first_format_opens_and_is_told_of_a_setting_without_effect(section, capsys):
    text = f"extends: quick\noptimizer: {section}\n"
    assert from_file(text, model="resnet").optimizer.name == "sgd"
    assert "optimizer.beta_1 is not a setting of sgd, and has no effect" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"optimizer\.beta_1 \(recipe mine\.yaml\) is not a setting of sgd"):
        from_file(f"format_version: 2\n{text}", model="resnet")
