"""The manual's links, its generated pages, and its examples: the guides run as written, and the rest at `tiny` size."""

import ast
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from pictures import class_folders
from support import ROOT, logged, run

from docs import generate_reference
from docs.reference.source import attribute_docstrings
from tf_examples.cli.flags import FlagValues, define_options, options_from, parse
from tf_examples.cli.main import dispatch
from tf_examples.config.families import family_of, public_families
from tf_examples.config.resolve import resolve

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# Each of these has a test that follows it from top to bottom.
GUIDES = ("tutorial", "training", "tuning", "own-models", "plugins", "CONTRIBUTING")
OTHER_PAGES = [page for page in PAGES if page.stem not in GUIDES]
# These name files and checkpoints that a test does not have, or hardware.
REPLACED = r"--(model|recipe|weights|data_dir|dataset|train_data|eval_data|device|epochs|steps)=.*|--set=data\..*"


def commands_of(page):
    """From code blocks, and the training commands from tables."""
    text = page.read_text().replace("\\\n", " ")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"tf-examples (.*)", blocks) + re.findall(r"\| `tf-examples (train --model=[^`]+)`", text)
    return [shlex.split(line, comments=True) for line in lines]


def at_tiny_size(command):
    if command[0] != "train":
        return command
    family = family_of(next(word for word in command if word.startswith("--model=")).partition("=")[2])
    data = "--data_dir=photos" if "--data_dir=photos" in command else "--dataset=synthetic"
    words = shlex.split(shlex.join(command[1:]).replace("--set ", "--set="))
    kept = [word for word in words if not re.fullmatch(REPLACED, word)]
    # A time in the run has to lie before the end of the one step.
    kept = [re.sub(r"(unfreeze\.at)=.*", r"\1=0.01", word) for word in kept]
    return ["train", f"--model={family.name}", "--recipe=tiny", "--steps=1", data, *kept]


def sessions():
    """A training command with those that use its run. Of two that come to the same, one is enough."""
    found = {}
    for page in OTHER_PAGES:
        commands = [at_tiny_size(command) for command in commands_of(page)]
        # particleflow's command needs its YAML files, and the real launch a process; both have tests of their own.
        commands = [words for words in commands if words[0] not in ("mlpf", "launch") or "--dry_run" in words]
        about_run = [words for words in commands if {"--model_dir=run", "run"} & set(words)]
        for session in [about_run, *([words] for words in commands if words not in about_run)]:
            if len(session) == 1:
                session = [[word for word in session[0] if word != "--model_dir=run"]]
            if session:
                name = f"{page.stem}-{session[0][1].removeprefix('--model=')}"
                # The contract tests train each family, and another test resolves each of these commands.
                only_trains = len(session) == 1 and session[0][0] == "train" and "--set=" not in "".join(session[0])
                marks = [pytest.mark.exhaustive] if only_trains else []
                found.setdefault(repr(session), pytest.param(session, id=name, marks=marks))
    return list(found.values())


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links_of(page):
    """Each link within the repository, as its file and its anchor."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples" / "README.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in set(links_of(page)):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file), f"{file.name} has no heading #{anchor}"


def test_the_readme_reaches_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} - {file for file, _ in links_of(readme)} == set()


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in generate_reference.pages().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_every_public_name_flag_and_recipe_field_is_documented():
    for text in generate_reference.pages().values():
        heading = ""
        for line in text.splitlines():
            if line.startswith("#"):
                heading = line
            assert generate_reference.MISSING not in line, heading


def test_a_field_without_a_docstring_is_noticed():
    fields = ast.parse('first: int\nsecond: int = 2\n"""The second."""\nthird: int').body
    assert attribute_docstrings(fields) == {"first": "", "second": "The second.", "third": ""}


def test_the_models_page_names_every_preset():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "models.md").read_text()))
    assert {name for family in public_families() for name in (family.name, *family.presets)} - named == set()


def test_the_training_commands_resolve_as_written():
    commands = [command for page in OTHER_PAGES for command in commands_of(page) if command[0] == "train"]
    assert len(commands) > 30
    for command in commands:
        define_options(flags := FlagValues())
        assert parse(flags, command[1:]) == [], command
        resolve(options_from(flags))


@pytest.mark.slow
@pytest.mark.parametrize("session", sessions())
def test_the_commands_run(session, capsys):
    class_folders("photos"), class_folders("new_photos", 1)
    Path("sentences.txt").write_text("the cat sleeps here\n")
    for command in session:
        assert dispatch(command) == 0, command
        printed = capsys.readouterr().out
        assert json.loads(printed)["step"] == 1 if command[0] == "train" else printed.strip(), command


def follow(page, *heading, env=None):
    """In a process of its own, since a page may register components. Returns what it printed."""
    job = run([sys.executable, ROOT / "tests" / "follow_page.py", ROOT / page, *heading], env)
    assert job.wait() == 0, job.stderr
    return job.stdout


def result_of(model_dir):
    return json.loads(Path(model_dir, "result.json").read_text())


def recipe_of(model_dir):
    return yaml.safe_load(Path(model_dir, "config.yaml").read_text())


@pytest.mark.slow
def test_the_tutorial():
    printed = follow("docs/tutorial.md")
    assert result_of("run")["world_size"] == 2
    assert result_of("run")["metrics"]["accuracy"] > 0.95
    assert json.loads(Path("run/predictions/predictions.jsonl").read_text())["label"] == "7"
    assert re.search(r"^7 [01]\.\d+$", printed, re.MULTILINE)
    assert result_of("own_run")["metrics"]["accuracy"] > 0.9
    epochs = Path("epochs.csv").read_text().splitlines()[1:]
    assert len(epochs) == len(logged("short_run", "eval")) < 25


@pytest.mark.slow
def test_the_page_on_training():
    dry_run, trained, best, resumed = map(json.loads, follow("docs/training.md").splitlines())
    assert dry_run["recipe"]["model"]["name"] == "resnet20"
    assert dry_run["recipe"]["optimizer"]["beta_2"] == 0.99
    losses = [record["loss"] for record in logged("run", "eval") if record["step"] <= trained["step"]]
    assert best["metrics"]["loss"] == pytest.approx(min(losses), rel=1e-4)
    assert resumed["step"] == 30


@pytest.mark.slow
def test_the_page_on_own_models():
    printed = follow("docs/own-models.md")
    assert result_of("run")["metrics"]["accuracy"] > 0.9
    assert "worst_pixel" in printed
    assert json.loads(printed.splitlines()[-1])["metrics"] == pytest.approx(result_of("focal_run")["metrics"])


@pytest.mark.slow
def test_the_page_on_plugins():
    Path("examples").symlink_to(ROOT / "examples")
    printed = follow("docs/plugins.md")
    assert result_of("run")["metrics"]["residual_noise"] < 1
    assert result_of("sums_run")["metrics"]["loss"] < 0.1
    assert recipe_of("sums_run")["optimizer"]["name"] == "lion"
    assert printed.splitlines()[-1].startswith(f"{result_of('sums_run')['step']} {{'loss'")


@pytest.mark.slow
def test_the_examples_for_contributors_train_in_a_copy_of_the_source():
    for folder in ("tf_examples", "models"):
        shutil.copytree(ROOT / folder, folder, symlinks=True)
    follow("CONTRIBUTING.md", "## Adding a model", env={"PYTHONPATH": str(Path.cwd())})
    assert result_of("perceptron_run")["metrics"]["accuracy"] > 0.9
    assert result_of("quantile_run")["metrics"]["coverage_gap"] < 0.06
    assert recipe_of("adagrad_run")["optimizer"]["name"] == "adagrad"
    assert result_of("adagrad_run")["metrics"]["accuracy"] > 0.9
