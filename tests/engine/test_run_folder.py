"""A --model_dir that is not a run keeps every file of its owner."""

import shutil
from pathlib import Path

import pytest
from subjects import train_dense

import tf_examples
from tf_examples import UsageError


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def put(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "task.json",
        "result.json",
        "metrics.jsonl",
        "confusion.json",
        "model.keras",
        "model.weights.h5",
        "checkpoints/best.safetensors",
        "checkpoints/step-00000001.safetensors",
        "pictures/reconstruction.png",
    ],
)
def test_a_file_that_a_run_would_write_is_refused_by_name(name):
    put(f"mine/{name}")
    with pytest.raises(UsageError, match=f"mine is not a run folder.*{name.partition('/')[0]}"):
        train_dense(model_dir="mine")
    assert contents("mine") == {Path("mine", name): b"mine"}


def test_a_recipe_copied_from_a_run_is_not_taken_for_a_run():
    train_dense(model_dir="run")
    Path("exp").mkdir()
    shutil.copy("run/config.yaml", "exp")
    before = contents("exp")
    with pytest.raises(UsageError, match="exp is not a run folder"):
        train_dense(model_dir="exp", recipe="exp/config.yaml", steps=5)
    assert contents("exp") == before


def test_a_tasks_own_files_are_protected_too():
    put("mine/tokenizer.json")
    with pytest.raises(UsageError, match=r"would replace its tokenizer\.json"):
        tf_examples.train("bert", data="synthetic", recipe="tiny", steps=1, model_dir="mine")
    assert contents("mine") == {Path("mine/tokenizer.json"): b"mine"}


def test_other_files_are_left_alone_and_the_folder_becomes_a_run():
    put("mine/notes.txt")
    train_dense(model_dir="mine")
    assert train_dense(model_dir="mine", steps=6)["step"] == 6
    assert Path("mine/notes.txt").read_text() == "mine"
