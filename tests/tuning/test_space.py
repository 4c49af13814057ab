"""Reading a search space, checking it against the recipe, and the command that repeats a trial."""

import itertools
import shlex
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tf_examples import UsageError
from tf_examples.cli.flags import FlagValues, define_options, options_from, parse
from tf_examples.cli.main import dispatch
from tf_examples.config.options import Options
from tf_examples.config.resolve import assignments, resolve
from tf_examples.tuning.settings import SearchSettings
from tf_examples.tuning.space import Choices, Range, as_assignment, grid_point, grid_size, read_space
from tf_examples.tuning.trial_options import Objective, options_of_trial, train_command, warn_of_swept_loss, with_values


def test_flags_and_a_file_give_the_same_space():
    Path("space.yaml").write_text(
        "optimizer:\n"
        "  learning_rate: {low: 1e-4, high: 1e-1, log: true}\n"
        "  name: [sgd, adam]\n"
        "  weight_decay: [0, 1e-4]\n"
        "model.num_experts: [[2], [2, 4]]\n"
        "batch_size: 16..64:16\n"
        "ema_decay: {low: 0, high: 0.9}\n"
    )
    flags = ["learning_rate=1e-4..1e-1:log", "optimizer.name=sgd, adam", "optimizer.weight_decay=0,1e-4"]
    flags += ["model.num_experts=[[2], [2, 4]]", "batch_size=16..64:16", "ema_decay=0..0.9"]
    expected = {
        "batch_size": Range(16, 64, step=16),
        "ema_decay": Range(0.0, 0.9),
        "model.num_experts": Choices([[2], [2, 4]]),
        "optimizer.learning_rate": Range(1e-4, 0.1, log=True),
        "optimizer.name": Choices(["sgd", "adam"]),
        "optimizer.weight_decay": Choices([0, 1e-4]),
    }
    assert repr(read_space([], "space.yaml")) == repr(read_space(flags)) == repr(expected)


RATES = "--search=learning_rate=0.1,0.2"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to search"),
        ("--search=batch_size", "expected KEY=VALUES"),
        ("--search=batch_size=8", "two or more values"),
        ("--search=batch_size=8,8", "has 8 twice"),
        ("--search=batch_size=8,,16", "cannot read"),
        ("--search=batch_size=8..16:lin", "cannot read"),
        ("--search=batch_size=16..8", "must be below"),
        ("--search=batch_size=8..16:3", "do not lead from 8 to 16"),
        ("--search=batch_size=8..16:0", "do not lead from 8 to 16"),
        ("--search=batch_size={low:8}", "a range has no low:8"),
        ("--search=batch_size=8,0", "batch_size=0.*greater than 0"),
        ("--search=ema_decay=0..1", r"write 0\.0\.\.1\.0"),
        ("--search=ema_decay=0.5..1.5", "ema_decay=1.5"),
        ("--search=learning_rate=0..0.1:log", "must lie above 0"),
        ("--search=learning_rate=0.1,nan", "finite number"),
        ("--search=learning_rate=1..1e999", "must be a number"),
        ("--search=optimizer.lerning_rate=0.1,0.2", "did you mean optimizer.learning_rate"),
        ("--search=optimizer.name=sgd,adam --search=optimizer.momentum=0,0.9", "momentum is not a setting of adam"),
        ("--search=best_metric=loss,accuracy", "cannot be swept"),
        ("--search=data.selection_holdout=0,0.1", "cannot be swept"),
        ("--search=steps=2,3 --epochs=1", "epochs cannot be given too"),
        ("--search=batch_size=2,4 --per_device_batch_size=2", "cannot be given too"),
        ("--search=optimizer.base_rate=0.1,0.2 --learning_rate=0.1", "has no effect"),
        (f"{RATES} --learning_rate=0.1", "leave one of them out"),
        (f"{RATES} --search=optimizer.learning_rate=1,2", "swept already"),
        (f"{RATES} --metric=loss --set=best_metric=accuracy", "disagrees"),
        (f"{RATES} --pruner=best", "not one of median"),
        (f"{RATES} --reduction_factor=2", "not a setting of --pruner=median"),
        (f"{RATES} --trials=0", "must be from 1"),
        (f"{RATES} --sampler=grid --trials=3", "the grid has 2 points"),
        ("--search=learning_rate=0.1..0.2 --sampler=grid", "needs a list or a range with a step"),
        ("--space=absent.yaml", "cannot read absent.yaml"),
    ],
)
def test_a_bad_search_is_refused_and_leaves_nothing(flags, message):
    with pytest.raises(UsageError, match=message):
        dispatch(["tune", "--model=cifar_cnn", "--recipe=tiny", "--model_dir=search", *flags.split()])
    assert not Path("search").exists()


@pytest.mark.parametrize(
    ("key", "metric", "warns"),
    [("loss.pt.weight", "loss", True), ("loss.pt.weight", "jet_error", False), ("loss_scale", "loss", False)],
)
def test_a_loss_that_is_swept_is_no_score(key, metric, warns, capsys):
    warn_of_swept_loss(read_space([f"{key}=1,2"]), metric)
    assert ("another --metric" in capsys.readouterr().err) == warns


def test_a_grid_has_every_combination_once():
    space = read_space(["a=1..7:3", "b=x,y", "c=0.0..0.5:0.25"])
    points = [grid_point(space, number) for number in range(grid_size(space))]
    expected = itertools.product([1, 4, 7], "xy", [0, 0.25, 0.5])
    assert [(point["a"], point["b"], point["c"]) for point in points] == list(expected)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.text(max_size=6) | st.sampled_from(["true", "1e-3", "007", "nan", "[a", "$(x) `y`", "it's", "a=b", " "])
VALUES = st.recursive(SCALARS | TEXTS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner))


@given(VALUES)
@example({"\x85": ["a\x85b"]})
def test_any_value_comes_back_from_the_printed_command(value):
    options = with_values(Options(model="m", data_dir="my data", sync_batch_norm=False, model_dir="s"), {"key": value})
    define_options(flags := FlagValues())
    assert parse(flags, shlex.split(train_command(options, ranks=1))[2:]) == []
    parsed = options_from(flags)
    assert dict(assignments(parsed.set)) == {"key": value}
    assert (parsed.data_dir, parsed.sync_batch_norm, parsed.model_dir) == ("my data", False, None)
    assert as_assignment("key", value) == parsed.set[0]


@pytest.mark.parametrize(
    ("own", "point", "pruner", "expected"),
    [
        ([], {}, "median", (None, 4.0)),
        ([], {"steps": 95}, "median", (10, None)),
        (["eval_steps=7"], {}, "median", (7, None)),
        ([], {}, "none", (None, None)),
    ],
)
def test_a_trial_is_evaluated_at_tenths_of_its_length(own, point, pruner, expected):
    objective = Objective("loss", "min", {"epochs": 40, "steps": None})
    method = SearchSettings(pruner=pruner).method()
    recipe = resolve(options_of_trial(Options(model="cifar_cnn", set=own), point, objective, method))
    assert (recipe.eval_steps, recipe.eval_epochs) == expected and recipe.best_metric == "loss"
