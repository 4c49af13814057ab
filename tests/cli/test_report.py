"""The report, over real runs."""

import base64
import csv
import hashlib
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import keras
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pictures import class_folders
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from support import run as run_command

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.report.axes import choose_axis
from tf_examples.report.confusion import class_scores
from tf_examples.report.page import render
from tf_examples.report.ranking import rank_runs
from tf_examples.report.runs import Run, read_run, task_groups
from tf_examples.trials import TrialRecord, TrialTable, write_trials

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
    assert f"{keras.saving.load_model('one/model.keras').count_params():,}" in page.texts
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
    Path("report.html").write_text(render([rank_runs(group) for group in task_groups(runs)]))
    texts = Page("report.html").texts
    differences = set(texts[texts.index("Differences in configuration") : texts.index("Configuration")])
    assert differences & {"task", "rate", "crop", "flip"} == {"task", "rate", "flip"}


def test_many_classes_give_a_list_of_confusions_and_pictures_are_embedded():
    classes = [f"class {number}" for number in range(49)] + [NASTY]
    counts = np.eye(50, dtype=int) * 9
    counts[49, 3] = 7
    Path("masks.png").write_bytes(b"pixels")
    confusion = {"classes": classes, "counts": counts.tolist()}
    run = Run("A", Path("run"), {}, {}, [], confusion, [Path("masks.png")])
    Path("report.html").write_text(render([rank_runs([run])]))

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


def write_run(folder, rate, losses, accuracy=None, **fields):
    """A run that logged each step, a second apart. Without an accuracy it has not finished."""
    Path(folder).mkdir(parents=True)
    notes = {"peak_rate": rate, **fields.pop("run", {})}
    config = {"format_version": 2, "task": "classification", "optimizer": {"learning_rate": rate}, "run": notes}
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config | fields))
    records = [{"step": step, "split": "train", "time": step, "loss": loss} for step, loss in enumerate(losses, 1)]
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    if accuracy is not None:
        result = {"metrics": {"accuracy": accuracy, "loss": losses[-1]}, "step": len(losses)}
        Path(folder, "result.json").write_text(json.dumps(result))


@pytest.fixture
def sweep():
    write_run("slow", 0.001, [2.3, 2.0, 1.5], 0.6)
    write_run("wild", 10.0, [2.3, 4e4, 3e9], 0.1)
    write_run("good", 0.01, [2.3, 1.0, 0.5], 0.9)
    write_run("=sure", 0.1, [2.3, 0.9, 0.4], 0.8)
    write_run("lost", 1000.0, [2.3, 1e30, None])
    return ["slow", "wild", "good", "=sure", "lost"]


def ranked(capsys, *arguments):
    dispatch(["report", *arguments])
    return json.loads(capsys.readouterr().out)["rankings"][0]["runs"]


def test_a_sweep_is_ranked_with_its_setting_and_a_diverged_run_flattens_nothing(sweep, capsys):
    runs = ranked(capsys, *sweep, "--csv=ranking.csv")
    assert [run["model_dir"] for run in runs] == ["good", "=sure", "slow", "wild", "lost"]
    assert runs[0] == {
        "model_dir": "good",
        "state": "complete",
        "score": 0.9,
        "settings": {"optimizer.learning_rate": 0.01},
    }
    assert runs[-1]["state"] == "diverged"
    rows = list(csv.reader(Path("ranking.csv").read_text().splitlines()))
    assert rows[2] == ["2", "'=sure", "complete", "accuracy", "0.8", "0.1"]

    html = Path("report.html").read_text()
    best_row = re.search(r'<tr class="best">(.*?)</tr>', html, re.DOTALL)[1]
    assert re.sub("<[^>]*>", " ", best_row).split()[:6] == ["1", "C", "good", "0.9", "0.01", "complete"]
    assert "Off the chart: B, E" in html and "run.peak_rate" not in html.partition("<h2>Configuration")[0]
    lines = json.loads(re.search("data-lines='(.*?)'", html)[1])
    heights = [y for _, y, _, _ in lines[0]["points"]]
    assert lines[0]["run"] == "C" and max(heights) - min(heights) > 100  # of 187
    # The places that the script uses are those that Matplotlib drew.
    drawn = re.search(r'data-run="C">\s*<path d="(.*?)"', html, re.DOTALL)[1]
    assert [float(y) for y in re.findall(r"[\d.]+", drawn)[1::2]] == pytest.approx(heights, abs=0.1)
    digest = hashlib.sha256(re.search("<script>(.*?)</script>", html, re.DOTALL)[1].encode()).digest()
    assert f"script-src 'sha256-{base64.b64encode(digest).decode()}'" in html


def test_runs_are_ranked_by_the_metric_that_is_asked_for(sweep, capsys):
    assert ranked(capsys, "good", "=sure", "--metric=loss")[0]["model_dir"] == "=sure"
    with pytest.raises(UsageError, match="did you mean accuracy"):
        dispatch(["report", *sweep, "--metric=acuracy"])


def test_a_search_is_ranked_by_its_own_scores_however_many_trials_it_has(capsys):
    trials = [TrialRecord(number, {NASTY: [NASTY]}, "complete", 9, 1.0 + number, 3) for number in range(30)]
    trials[0] = TrialRecord(0, {NASTY: None}, "pruned", 2, 0.1, 1)
    trials[1] = TrialRecord(1, {NASTY: None}, "failed", reason=NASTY)
    # The scores in result.json may be a test split's, and would give the other order.
    write_run("search/trial-002", 0.1, [2.3, 2.0], 0.5)
    write_run("search/trial-003", 0.1, [2.3, 1.0], 0.9)
    write_trials(Path("search"), TrialTable("loss", "min", trials))
    numbers = [int(run["model_dir"][-3:]) for run in ranked(capsys, "search")]
    assert numbers == [*range(2, 30), 0, 1]
    page = Page("report.html")
    assert all(source.startswith("data:image/svg") for source in page.sources)
    assert f"Trial 1 failed: {NASTY}" in page.texts
    with pytest.raises(UsageError, match="name it alone"):
        dispatch(["report", "search", "search/trial-002"])
    Path("search/trials.json").write_text('{"metric": "loss", "direction": "up", "trials": []}')
    with pytest.raises(UsageError, match=r"trials\.json is damaged: direction"):
        dispatch(["report", "search"])


def test_the_training_time_leaves_out_the_pause_of_a_resumed_run():
    write_run("run", 0.1, [2.0] * 200, run={"first_step": 100, "earlier": [{"first_step": 0}]})
    run = read_run("A", Path("run"))
    for record in run.curves[100:]:
        record["time"] += 1000
    assert run.seconds == pytest.approx(200, abs=3)


CURVE = st.lists(st.floats(-1e30, 1e30, width=64).filter(lambda x: not 0 < abs(x) < 1e-30), min_size=1, max_size=4)


@given(st.sampled_from(["loss", "accuracy", "other"]), st.lists(CURVE, min_size=1, max_size=4))
def test_an_axis_holds_the_best_run_and_names_every_run_that_leaves_it(name, curves):
    axis = choose_axis(name, {str(number): curve for number, curve in enumerate(curves)})
    assert axis.low < axis.high and (axis.low > 0 or not axis.log) and "0" not in axis.cut
    for number, curve in enumerate(curves):
        assert all(axis.low <= value <= axis.high for value in curve) or str(number) in axis.cut


def test_precision_and_recall_are_scikit_learns():
    true, predicted = np.random.default_rng(0).integers(4, size=(2, 60))
    scores = class_scores("abcde", confusion_matrix(true, predicted, labels=range(5)).tolist())
    precision, recall, _, support = precision_recall_fscore_support(true, predicted)
    assert np.allclose([score[1:] for score in scores[:4]], np.stack([support, precision, recall], axis=1))
    assert scores[4] == ("e", 0, None, None)


USE_THE_PAGE = """
const chart = document.querySelector("figure.curves"), picture = chart.querySelector("svg");
const [px, py] = JSON.parse(chart.dataset.lines)[0].points[1];
picture.dispatchEvent(new Event("click"));
const at = new DOMPoint(px, py).matrixTransform(picture.getScreenCTM());
picture.dispatchEvent(new PointerEvent("pointermove", {clientX: at.x, clientY: at.y}));
document.querySelector("th.swept").click();
document.querySelector('label[data-run="A"] input').click();
document.title = JSON.stringify({
  tip: document.getElementById("tip").textContent,
  width: picture.clientWidth,
  order: [...document.querySelectorAll(".ranking tbody .run")].map((badge) => badge.textContent).join(""),
  hidden: getComputedStyle(picture.querySelector('[data-run="A"]')).display,
});
"""


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium to run the page's script in")
def test_the_page_sorts_hides_enlarges_and_shows_values_in_a_browser(sweep):
    dispatch(["report", *sweep])
    digest = base64.b64encode(hashlib.sha256(USE_THE_PAGE.encode()).digest()).decode()
    html = Path("report.html").read_text().replace("script-src ", f"script-src 'sha256-{digest}' ")
    Path("used.html").write_text(html.replace("</body>", f"<script>{USE_THE_PAGE}</script></body>"))
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = ["chromium", "--headless", "--no-sandbox", "--user-data-dir=profile", "--window-size=1200,900", *offline]
    seen = json.loads(re.search("<title>(.*?)</title>", run_command([*browser, "--dump-dom", "used.html"]).stdout)[1])
    assert seen.pop("width") > 1000
    assert seen == {"tip": "C, train, step 2: 1", "order": "ACDBE", "hidden": "none"}
