"""The report, over real runs."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from pictures import class_folders

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.report.page import render
from tf_examples.report.runs import Run

NASTY = '<img src=x onerror="alert(1)">&amp;$a$'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources, self.texts = [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href") or name.startswith("on")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_runs_side_by_side_with_users_text_as_text():
    data = Path(class_folders("data"))
    min(data.iterdir()).rename(data / NASTY)
    for replicas, folder in ((1, "one"), (2, NASTY)):
        tf_examples.train("cifar_cnn", data=data, recipe="tiny", batch_size=4, num_devices=replicas, model_dir=folder)
    Path(shutil.copytree("one", "unfinished"), "result.json").unlink()
    Path("one/pictures").mkdir()
    Path("secret.png").write_bytes(b"secret")
    Path("one/pictures/link.png").symlink_to("../../secret.png")
    dispatch(["report", "one", NASTY, "unfinished"])

    page = Page("report.html")
    assert page.sources and all(source.startswith("data:image/svg") for source in page.sources)
    assert page.texts.count(NASTY) >= 6 and "unfinished" in page.texts
    one, two = (json.loads(Path(run, "result.json").read_text())["examples_per_second"] for run in ("one", NASTY))
    assert f"{two / 2 / one:.0%}" in page.texts
    differences = page.texts[page.texts.index("Differences in configuration") : page.texts.index("Configuration")]
    assert "run.replicas" in differences and "batch_size" not in differences


def test_what_is_no_run_is_named():
    with pytest.raises(UsageError, match="nowhere is not a run folder"):
        dispatch(["report", "nowhere"])


def test_a_field_of_one_task_differs_only_within_it():
    def run(letter, **settings):
        return Run(letter, Path(letter), settings, {}, [], {}, [])

    runs = [run("A", task="a", rate=1, crop=1, flip=1), run("B", task="a", rate=1, crop=1), run("C", task="b", rate=2)]
    Path("report.html").write_text(render(runs))
    texts = Page("report.html").texts
    differences = set(texts[texts.index("Differences in configuration") : texts.index("Configuration")])
    assert differences & {"task", "rate", "crop", "flip"} == {"task", "rate", "flip"}


def test_many_classes_give_a_list_of_confusions_and_pictures_are_embedded():
    classes = [f"class {number}" for number in range(49)] + [NASTY]
    counts = np.eye(50, dtype=int) * 9
    counts[49, 3] = 7
    Path("masks.png").write_bytes(b"pixels")
    confusion = {"classes": classes, "counts": counts.tolist()}
    Path("report.html").write_text(render([Run("A", Path("run"), {}, {}, [], confusion, [Path("masks.png")])]))

    page = Page("report.html")
    texts = [text for text in page.texts if text.strip()]
    assert texts[texts.index("count") + 1 : texts.index("masks")] == [NASTY, "class 3", "7"]
    assert page.sources == ["data:image/png;base64,cGl4ZWxz"]


def test_a_damaged_confusion_file_is_named():
    Path("run").mkdir()
    Path("run/config.yaml").write_text("task: image_classification\n")
    Path("run/confusion.json").write_text('{"classes": ["a", "b"]}')
    with pytest.raises(UsageError, match=r"confusion\.json in run is damaged"):
        dispatch(["report", "run"])
