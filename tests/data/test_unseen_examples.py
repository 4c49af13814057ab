"""No example is both trained on and scored."""

import json
from pathlib import Path

import numpy as np
import pytest

import tf_examples
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.settings import UserObjects
from tf_examples.data.duplicates import identify
from tf_examples.data.in_memory import as_source
from tf_examples.data.source import Columns, Source
from tf_examples.data.splits import choose_held_out
from tf_examples.engine.checkpoint.run_folder import RunFolder
from tf_examples.engine.setup.data import load_data
from tf_examples.engine.setup.division import ALSO_EVALUATED, SCORED_ANYWAY, TRAINED_ON, StoredRun
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context

TABLE_MODEL = {"model": "fused_mlp", "recipe": "tiny", "task": "classification"}
FORMAT_1 = {"data.separate_duplicates": False, "data.selection_holdout": 0.0}


def noise(count, seed=0):
    generator = np.random.default_rng(seed)
    return [f"{a:.5f},{b:.5f},{'yes' if c > 0 else 'no'}" for a, b, c in generator.normal(size=(count, 3))]


def parity(count, seed=0):
    """A table of 4 x 4 x 2 possible rows."""
    cells = np.random.default_rng(seed).integers(0, 4, (count, 2))
    return [f"{'pqrs'[a]},{'pqrs'[b]},{'yes' if (a + b) % 2 else 'no'}" for a, b in cells]


def write(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(["a,b,label", *rows]) + "\n")
    return path


def load(run=None, **flags):
    return load_data(resolve(Options(**TABLE_MODEL, **flags)), UserObjects(), Context(Path("cache")), run=run)


def stored(loaded, has_identities=True):
    trained = loaded.trained if has_identities else None
    return StoredRun(loaded.record, loaded.recipe.data.model_dump(mode="json"), trained)


def load_to_score(run, **flags):
    context = Context(Path("cache"), training=False, stored_metadata=run.record.metadata)
    return load_data(resolve(Options(**TABLE_MODEL, **flags)), UserObjects(), context, run=run)


def rows_of(split):
    return {row.tobytes() for row in split.fetch(np.arange(len(split)))["numbers"]}


def test_a_run_is_not_scored_on_its_rows_after_the_file_has_grown_and_been_shuffled_and_renamed():
    rows = noise(100)
    trained = tf_examples.train(**TABLE_MODEL, data=write("a.csv", rows), steps=2, model_dir="run")
    assert trained["examples"] == 10
    Path("a.csv").unlink()
    write("b.csv", sorted(rows + noise(3, seed=1)))
    for flags in ({"model_dir": "run"}, {**TABLE_MODEL, "weights": "run"}):
        result = tf_examples.evaluate(data="b.csv", **flags)
        assert result["examples"] == 13
        assert result["skipped"] == {TRAINED_ON: 90}


def test_the_held_out_part_is_the_runs_own_whatever_the_recipe_says():
    trained = load(data_dir=write("a.csv", noise(100)), set={"data.fold": 3})
    assert rows_of(load_to_score(stored(trained), data_dir="a.csv").eval_split) == rows_of(trained.eval_split)


def test_training_data_is_scored_only_on_request():
    write("d/train.csv", noise(40))
    write("d/val.csv", noise(10, seed=1))
    run = stored(load(data_dir="d"))
    write("copy.csv", noise(40))
    with pytest.raises(UsageError, match=r"trained on all 40 .*data.score_trained=true"):
        load_to_score(run, data_dir="copy.csv")
    for flags in ({"eval_data": "copy.csv"}, {"data_dir": "copy.csv", "set": {"data.score_trained": True}}):
        loaded = load_to_score(run, **flags)
        assert len(loaded.eval_split) == 40
        assert loaded.data.skipped == {SCORED_ANYWAY: 40}


@pytest.mark.parametrize("train_data", ["d/*.csv", "d"])
def test_named_evaluation_files_leave_the_training_files(train_data):
    write("d/a.csv", parity(200))
    write("d/b.csv", parity(50, seed=1))
    loaded = load(train_data=train_data, eval_data="d/b.csv")
    assert (len(loaded.train_split), len(loaded.eval_split)) == (200, 50)
    assert len(load(train_data=train_data, eval_data="d/b.csv", set=FORMAT_1).train_split) == 250


def test_shared_examples_leave_the_training_split_and_the_evaluation_split_stays_whole():
    write("d/train.csv", noise(40) + noise(10, seed=1)[:4] * 2)
    write("d/val.csv", noise(10, seed=1))
    loaded = load(data_dir="d")
    assert (len(loaded.train_split), len(loaded.eval_split), loaded.shared_examples) == (40, 10, 4)
    assert loaded.data.skipped == {ALSO_EVALUATED: 8}


def test_an_evaluation_split_that_holds_all_the_training_examples_loses_them():
    loaded = load(train_data=write("part.csv", noise(30)), eval_data=write("all.csv", noise(40)))
    assert (len(loaded.train_split), len(loaded.eval_split)) == (30, 10)


def test_the_same_file_as_both_splits_is_scored_and_counted():
    loaded = load(train_data=write("a.csv", noise(30)), eval_data="a.csv")
    assert (len(loaded.train_split), len(loaded.eval_split)) == (30, 30)
    assert loaded.data.skipped == {SCORED_ANYWAY: 30}


@pytest.mark.parametrize("copies", [2, 12])
def test_copies_are_held_out_together_and_the_folds_cover_everything_once(copies):
    write("a.csv", noise(50) * copies)
    held_out = []
    for fold in (None, *range(5)):
        loaded = load(data_dir="a.csv", set={"data.fold": fold})
        assert not rows_of(loaded.train_split) & rows_of(loaded.eval_split)
        assert len(loaded.train_split) + len(loaded.eval_split) == 50 * copies
        held_out.append(loaded.eval_split.indices)
    assert sorted(np.concatenate(held_out[1:])) == list(range(50 * copies))


def test_groups_that_share_an_example_are_joined_unless_that_joins_them_all():
    groups = np.repeat(np.arange(20), 3)
    identities = np.arange(60)
    identities[59] = 0
    for seed in range(20):
        is_held = choose_held_out(60, groups, identities, 0.3, seed)
        assert is_held[0] == is_held[2] == is_held[57]
    identities[::3] = 0
    np.testing.assert_array_equal(
        choose_held_out(60, groups, identities, 0.3, 0), choose_held_out(60, groups, None, 0.3, 0)
    )


def test_a_table_with_few_possible_rows_keeps_them_all():
    write("d/train.csv", parity(300))
    write("d/val.csv", parity(20, seed=1))
    given = load(data_dir="d")
    assert (len(given.train_split), given.shared_examples, given.data.skipped) == (300, 20, {})

    trained = load(data_dir=write("a.csv", parity(300)))
    assert len(trained.eval_split) == 30
    assert len(load_to_score(stored(trained), data_dir=write("new.csv", parity(100, seed=2))).eval_split) == 100
    grown = write("grown.csv", sorted(parity(300) + parity(5, seed=3)))
    assert len(load_to_score(stored(trained), data_dir=grown).eval_split) == 35


def test_a_run_without_identities_has_its_examples_worked_out_from_its_data():
    rows = noise(100)
    run = stored(load(data_dir=write("a.csv", rows), set=FORMAT_1), has_identities=False)
    assert len(load_to_score(run, data_dir=write("b.csv", rows[::-1])).eval_split) == 10
    write("a.csv", rows + noise(1, seed=1))
    assert len(load_to_score(run, data_dir="a.csv").eval_split) == 11
    write("a.csv", rows[1:])
    with pytest.raises(UsageError, match="has changed since the run"):
        load_to_score(run, data_dir="a.csv")


def test_a_resumed_run_keeps_its_training_examples_under_new_evaluation_data():
    write("train.csv", noise(40))
    first = load(train_data="train.csv", eval_data=write("one.csv", noise(5) + noise(5, seed=1)))
    again = load(stored(first), train_data="train.csv", eval_data=write("two.csv", noise(8) + noise(5, seed=2)))
    assert again.record.train == first.record.train
    assert (len(again.train_split), len(again.eval_split)) == (35, 10)


def test_a_run_that_starts_from_another_is_not_scored_on_that_ones_examples():
    first = load(data_dir=write("a.csv", noise(200)))
    Path("first").mkdir()
    RunFolder(Path("first")).write_trained_examples(first.trained)
    write("a.csv", noise(400))
    second = load(data_dir="a.csv", weights="first")
    assert not rows_of(second.eval_split) & rows_of(first.train_split)


def test_the_best_checkpoint_is_not_chosen_on_a_test_split():
    write("d/train.csv", noise(50) * 2)
    write("d/test.csv", noise(10, seed=1))
    loaded = load(data_dir="d", set={"patience": 2, "eval_steps": 1})
    assert (len(loaded.train_split), len(loaded.selection_split), len(loaded.eval_split)) == (90, 10, 10)
    assert not rows_of(loaded.train_split) & rows_of(loaded.selection_split)
    assert load(data_dir="d").selection_split is None
    assert load(data_dir="d", set={"best_metric": "loss", **FORMAT_1}).selection_split is None
    assert load(data_dir="d", eval_data="d/test.csv", set={"best_metric": "loss"}).selection_split is None


def test_identities_ignore_position_number_type_and_padding():
    values = np.random.default_rng(0).integers(0, 1000, (20, 3))
    forwards = Columns({"x": values}).identities()
    np.testing.assert_array_equal(forwards, Columns({"x": values[::-1].astype(np.float32)}).identities()[::-1])
    assert len(set(forwards)) == 20

    class Padded(Source):
        ragged = frozenset({"ids"})

        def __init__(self, length):
            self.length = length

        def __len__(self):
            return 20

        def fetch(self, indices):
            return {"ids": np.pad(values[indices], [(0, 0), (0, self.length)])}

    np.testing.assert_array_equal(Padded(1).identities(), Padded(5).identities())


def test_items_that_are_random_or_too_many_are_not_read_through():
    class Items:
        def __init__(self, count, spread):
            self.count = count
            self.spread = spread

        def __len__(self):
            return self.count

        def __getitem__(self, index):
            return np.random.default_rng().normal(index, self.spread, 2), 0

    assert len(identify(as_source(Items(50, 0)))) == 50
    assert identify(as_source(Items(50, 1))) is None
    assert identify(as_source(Items(10**9, 0))) is None


def test_prepare_counts_splits_classes_and_shared_examples(capsys):
    from tf_examples.cli.main import dispatch

    rows = noise(40)
    write("d/train.csv", rows)
    write("d/val.csv", rows[:3] + noise(7, seed=1))
    dispatch(["prepare", "--model=fused_mlp", "--task=classification", "--data_dir=d"])
    printed = capsys.readouterr()
    found = json.loads(printed.out)
    assert found["splits"] == {"train": 40, "validation": 10}
    assert found["classes"] == ["no", "yes"]
    assert found["class_counts"]["train"]["yes"] == sum(row.endswith("yes") for row in rows)
    assert (found["examples_in_both_splits"], found["train_examples"]) == (3, 37)
    assert found["skipped"] == {ALSO_EVALUATED: 3}
    assert "in both splits: 3" in printed.err


def test_prepare_draws_examples_but_never_into_the_data(capsys):
    from PIL import Image

    from tf_examples.cli.main import dispatch

    Path("d/red").mkdir(parents=True)
    Path("d/blue").mkdir()
    for shade in range(200, 206):
        Image.new("RGB", (40, 40), (shade, 0, 0)).save(f"d/red/{shade}.png")
        Image.new("RGB", (40, 40), (0, 0, shade)).save(f"d/blue/{shade}.png")
    command = ["prepare", "--model=resnet", "--recipe=tiny", "--data_dir=d"]
    dispatch([*command, "--output=shown"])
    pixels = np.asarray(Image.open(json.loads(capsys.readouterr().out)["picture"]).convert("RGB"), int)
    assert np.mean(pixels[..., 0] - pixels[..., 2] > 150) > 0.05
    with pytest.raises(UsageError, match="never written to"):
        dispatch([*command, "--output=d/red"])
