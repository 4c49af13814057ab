"""The scripts and the notebook in examples/ run, and their index is complete. benchmarks/ checks what they learn."""

import ast
import json
import re
import shlex
import sys
from pathlib import Path

import keras
import nbclient
import nbformat
import pytest
from PIL import Image
from support import ROOT, environment, mpirun, needs_mpirun, run

import tf_examples
import tf_examples.models
from docs import generate_commands
from tf_examples.cli.flags import FlagValues, define_options, options_from, parse
from tf_examples.cli.main import dispatch
from tf_examples.config.families import public_families
from tf_examples.config.resolve import resolve

EXAMPLES = ROOT / "examples"
INDEX = (EXAMPLES / "README.md").read_text()
# These two run in tests/engine/test_own_models.py and tests/test_docs.py.
SCRIPTS = sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"hello_world", "plugin"})
WITH_HOROVOD = ["custom_loop", "horovod_keras"]
WITH_FIT = [name for name in SCRIPTS if name not in WITH_HOROVOD]
TWO_STEPS = {
    "classification": ["--steps=2", "--save_to=resnet.keras"],
    "neural_field": ["--steps=2", "--image=photo.png", "--save_to=learned.png"],
    "horovod_keras": ["--epochs=1", "--steps_per_epoch=2"],
    "particle_flow": ["--steps=2", "--events=10"],
    "plain_keras": ["--epochs=1", "--batch_size=700", "--save_to=plain.keras"],
}
# Runs scripts as `python SCRIPT FLAGS` would, but in one process, because starting TensorFlow is the slow part.
IN_ONE_PROCESS = """
import json, runpy, sys
from absl import app, flags

app.define_help_flags()
for sys.argv in json.loads(sys.argv[1]):
    earlier_flags = set(flags.FLAGS)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, sys.argv
    for name in set(flags.FLAGS) - earlier_flags:
        delattr(flags.FLAGS, name)
    flags.FLAGS.unparse_flags()
"""


def command_line(name):
    return [str(EXAMPLES / f"{name}.py"), *TWO_STEPS.get(name, ["--steps=2"])]


def printed_scores(job):
    assert job.wait() == 0, job.stderr
    return re.findall(r"^held-out [^:]+: (-?\d+\.\d+)", job.stdout, re.MULTILINE)


def run_in_one_process(names, launcher=()):
    job = run([*launcher, sys.executable, "-c", IN_ONE_PROCESS, json.dumps([command_line(name) for name in names])])
    assert len(printed_scores(job)) == len(names), job.stdout


def commands_by_family():
    """The words of each family's commands, from its section of the index."""
    sections = re.findall(r"^### (\w+)\n\n```sh\n(.*?)```", INDEX, re.MULTILINE | re.DOTALL)
    return {name: [shlex.split(line)[1:] for line in block.splitlines()] for name, block in sections}


@pytest.fixture(autouse=True)
def photo(_in_scratch_folder):
    Image.radial_gradient("L").resize((30, 20)).save("photo.png")


def test_the_index_links_to_every_example():
    files = {path.name for path in [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.ipynb")]}
    assert files - set(re.findall(r"\]\(([^)]+)\)", INDEX)) == set()


def test_the_index_is_current_and_has_every_family():
    assert generate_commands.index_page() == INDEX, "run `make docs`"
    assert list(commands_by_family()) == [family.name for family in public_families()]


@pytest.mark.slow
def test_each_familys_commands_resolve(capsys):
    for name, (one_card, eight_cards, two_hosts) in commands_by_family().items():
        trainings = [one_card]
        for launch, ranks in ((eight_cards, 8), (two_hosts, 16)):
            assert dispatch(["launch", "--dry_run", *launch[1:]]) == 0, launch
            assert f"--model={name}" in capsys.readouterr().out
            assert f"--np={ranks}" in launch
            trainings.append(launch[launch.index("--") + 1 :])
        for command, *arguments in trainings:
            define_options(flags := FlagValues())
            assert command == "train" and parse(flags, arguments) == []
            resolve(options_from(flags))


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_example_uses_only_public_names(name):
    for node in ast.walk(ast.parse((EXAMPLES / f"{name}.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tf_examples"):
            assert node.module == "tf_examples.models"
            assert {alias.name for alias in node.names} <= set(tf_examples.models.__all__)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "tf_examples":
            assert node.attr in tf_examples.__all__


def test_the_notebook_is_stored_without_outputs():
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_the_notebook_runs():
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source = "EPOCHS = 1\nBATCH_SIZE = 700"
    nbclient.NotebookClient(notebook, timeout=400, startup_timeout=200).execute(env=environment())

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any(re.search(r"held-out accuracy: \d\.\d+", output.get("text", "")) for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert Path("digits.keras").exists()


@pytest.mark.slow
def test_the_examples_of_fit_train_for_two_steps():
    run_in_one_process(WITH_FIT)
    assert keras.saving.load_model("resnet.keras").output_shape == (None, 10)
    assert Image.open("learned.png").size == (30, 20)


@pytest.mark.slow
@needs_mpirun
def test_the_examples_of_horovod_train_on_two_ranks():
    run_in_one_process(WITH_HOROVOD, mpirun(2))


@pytest.mark.slow
@needs_mpirun
@pytest.mark.exhaustive
def test_the_plain_keras_example_trains_on_two_ranks():
    job = run([*mpirun(2), sys.executable, *command_line("plain_keras")])
    assert len(printed_scores(job)) == 1
    assert "on 2 rank(s)" in job.stdout
    assert keras.saving.load_model("plain.keras").output_shape == (None, 10)


@pytest.mark.slow
@pytest.mark.exhaustive
@needs_mpirun
@pytest.mark.parametrize("name", [name for name in WITH_FIT if name != "plain_keras"])
def test_an_example_of_fit_trains_on_two_ranks(name):
    assert len(printed_scores(run([*mpirun(2), sys.executable, *command_line(name)]))) == 1


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_examples_of_horovod_train_alone():
    run_in_one_process(WITH_HOROVOD)
