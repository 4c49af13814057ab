"""Each task's readers tell which examples are the same, and which split is a test split."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tf_examples
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.settings import UserObjects
from tf_examples.engine.setup.data import load_data
from tf_examples.engine.setup.division import ALSO_EVALUATED, TRAINED_ON, StoredRun
from tf_examples.tasks.definition import Context


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(content).save(path)


def picture(number):
    return np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8)


def class_folders(root, split, numbers):
    for position, number in enumerate(numbers):
        put(root / split / "ab"[number % 2] / f"{position}.png", picture(number))


def two_domains(root, split, numbers):
    for position, number in enumerate(numbers):
        put(root / f"{split}{'AB'[number % 2]}" / f"{position}.png", picture(number))


def masks(root, split, numbers):
    for position, number in enumerate(numbers):
        # Numbered files would be taken for consecutive slices, which are held out in whole runs.
        name = "".join("abcdefghij"[int(digit)] for digit in f"{position:02d}")
        put(root / split / "images" / f"{name}.png", picture(number))
        put(root / split / "masks" / f"{name}.png", picture(number)[..., 0] // 128)


def coco(root, split, numbers):
    images = []
    boxes = []
    for position, number in enumerate(numbers):
        put(root / split / f"{position}.png", picture(number))
        images.append({"id": position, "file_name": f"{position}.png", "width": 32, "height": 32})
        boxes.append({"id": position, "image_id": position, "category_id": 1, "bbox": [4, 4, 16, 16]})
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "box"}]}
    put(root / split / "_annotations.coco.json", json.dumps(content))


def sentences(root, split, numbers):
    lines = [f"this is sentence number {number},{'ab'[number % 2]}" for number in numbers]
    put(root / f"{split}.csv", "\n".join(["text,label", *lines]))


def questions(root, split, numbers):
    articles = []
    for number in numbers:
        answers = [{"text": str(number), "answer_start": 6}]
        asked = [{"id": f"q{number}", "question": "Which is it?", "answers": answers}]
        articles.append({"title": str(number), "paragraphs": [{"context": f"It is {number} today.", "qas": asked}]})
    put(root / f"{split}.json", json.dumps({"data": articles}))


WRITERS = {
    class_folders: {"model": "resnet"},
    two_domains: {"model": "cyclegan"},
    masks: {"model": "unet2d"},
    coco: {"model": "ssd"},
    sentences: {"model": "bert", "task": "classification"},
    questions: {"model": "bert", "task": "question_answering"},
}


@pytest.mark.parametrize("write", WRITERS)
def test_the_splits_are_kept_apart(write, tmp_path):
    def load(folder, context, run=None):
        options = Options(**WRITERS[write], recipe="tiny", data_dir=folder, set={"best_metric": "loss"})
        return load_data(resolve(options), UserObjects(), context, run=run)

    write(Path("data"), "train", range(42))
    write(Path("data"), "test", range(40, 46))
    trained = load("data", Context(Path("cache")))
    assert trained.data.skipped[ALSO_EVALUATED] == 2
    parts = (trained.train_split, trained.selection_split, trained.eval_split)
    assert [part.example_count() for part in parts] == [36, 4, 6]

    trained.data.metadata.save_assets(tmp_path)
    run = StoredRun(trained.record, trained.recipe.data.model_dump(mode="json"), trained.trained)
    write(Path("other"), "val", range(49, -1, -1))
    context = Context(Path("cache"), training=False, run_folder=tmp_path, stored_metadata=run.record.metadata)
    scored = load("other", context, run)
    assert scored.data.skipped[TRAINED_ON] == 36
    assert scored.eval_split.example_count() == 14


@pytest.mark.slow
def test_held_out_training_windows_are_scored_against_their_own_questions():
    questions(Path("data"), "train", range(40))
    questions(Path("data"), "test", range(40, 42))
    settings = {"best_metric": "f1", "eval_steps": 1}
    result = tf_examples.train(**WRITERS[questions], recipe="tiny", data="data", steps=2, set=settings)
    assert result["examples"] == 2
