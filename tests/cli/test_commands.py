"""What the commands print, write and exit with."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from pictures import class_folders, put
from support import COMMAND, ROOT, cli, distance, environment, logged, needs_mpirun, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_examples
from tf_examples.cli.main import COMMANDS
from tf_examples.config.families import public_families

TINY = ["--model=cifar_cnn", "--recipe=tiny"]
RESULT_KEYS = {"metrics", "examples", "step", "world_size", "device", "strategy", "dtype", "examples_per_second"}


ANSWER_AND_LIST_IMPORTS = """
import json, sys
from tf_examples import UsageError
from tf_examples.cli.main import dispatch

answers = []
for call in json.loads(sys.argv[1]):
    try:
        answer = dispatch(call)
    except UsageError as error:
        answer = str(error)
    heavy = {"tensorflow", "keras", "sklearn", "scipy", "optuna", "matplotlib"}
    answers.append([answer, sorted(heavy & set(sys.modules))])
print(json.dumps(answers))
"""


def test_help_list_and_a_bad_name_import_no_heavy_library():
    """That is what keeps them under a second."""
    expected = {"--help": 0, "list": 0, "list --json": 0}
    for command in ("train", "evaluate", "predict --input=a", "export", "prepare", "benchmark", "tune --search=a=1,2"):
        expected[f"{command} --modle=resnet"] = "unknown flag --modle"
        expected[f"{command} --model=resnte --weights=w"] = "no model is called resnte"
    for family in public_families():
        for task in family.tasks:
            expected[f"train --model={family.name} --task={task} --set=sead=1"] = "unknown recipe key sead"
    for command in ("predict --input=a", "export"):
        expected[f"{command} --shard_optimizer"] = "unknown flag --shard_optimizer"
    expected["mlpf train --help"] = 0
    expected["tune --model=resnet --search=sead=1,2"] = "unknown recipe key sead"
    expected |= {f"{name} --help": 0 for name in COMMANDS}

    job = run([sys.executable, "-c", ANSWER_AND_LIST_IMPORTS, json.dumps([call.split() for call in expected])])
    assert job.wait() == 0 and "--per_device_batch_size" in job.stdout, job.stderr
    for call, (answer, imported) in zip(expected, json.loads(job.stdout.splitlines()[-1]), strict=True):
        assert expected[call] in answer if expected[call] else answer == 0, call
        assert imported == [], call


def test_list_as_json():
    resnet = next(model for model in cli("list", "--json").result["models"] if model["name"] == "resnet")
    assert resnet.keys() == {"name", "presets", "tasks", "recipes"}
    assert {"reference", "quick", "tiny", "lars"} <= set(resnet["recipes"]) and "resnet152" in resnet["presets"]


@pytest.mark.slow
def test_train_prints_a_plan_and_one_object_and_fills_the_run_folder():
    job = cli("train", *TINY, "--device=CPU", "--profile_steps=2,3")
    (folder,) = Path("runs").glob("cifar_cnn-*")
    assert job.result.keys() == RESULT_KEYS and job.result == json.loads((folder / "result.json").read_text())
    plan, _, progress = job.stderr.partition("step 1/5")
    headings = ["model", "data", "device", "ranks", "global batch", "peak rate", "steps", "fast paths", "run folder"]
    assert [line[:13].strip() for line in plan.splitlines() if not line.startswith("compiling")] == headings
    assert "62,006 parameters" in plan and "accuracy per class" in progress and "\r" not in progress
    assert {"config.yaml", "metrics.jsonl", "model.keras", "model.weights.h5"} <= {p.name for p in folder.iterdir()}
    curve = EventAccumulator(str(folder / "tensorboard/train")).Reload().Scalars("loss")
    assert [point.value for point in curve] == pytest.approx([record["loss"] for record in logged(folder)])
    assert list(folder.glob("tensorboard/plugins/profile/*/*.xplane.pb"))

    assert tf_examples.evaluate(model_dir=folder)["metrics"] == pytest.approx(job.result["metrics"], abs=1e-6)
    tf_examples.train(None, data=None, recipe=folder / "config.yaml", model_dir="again")
    assert distance(folder, "again") < 1e-6


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar():
    reader, terminal = pty.openpty()
    subprocess.run(["stty", "cols", "100", "rows", "30"], stdin=terminal, check=True)
    subprocess.run(
        [*COMMAND, "train", *TINY], stdout=subprocess.DEVNULL, stderr=terminal, env=environment(), check=True
    )
    shown = os.read(reader, 1 << 16).decode(errors="replace")
    assert "\rtraining:" in shown and "step 1/5" not in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["trian"], {}, "did you mean train"),
        (["train", "--bach_size=2"], {}, "did you mean --batch_size"),
        (["train", "--steps=many"], {}, "--steps"),
        (["train", "resnet"], {}, "unexpected argument"),
        (["evaluate", "--model_dir=nowhere"], {}, "nowhere/config.yaml does not exist"),
        (["train", *TINY], {"TF_USE_LEGACY_KERAS": "1"}, "needs Keras 3"),
        (["train", *TINY], {"TF_CONFIG": "{oops"}, "TF_CONFIG should be JSON"),
        (["train", *TINY, "--world_size=2"], {}, "the launcher started 1"),
        (["train", *TINY, "--device=xpu"], {}, "launch/env.sh xpu"),
        (["train", *TINY, "--data_dir=data"], {}, "empty.jpg is empty"),
    ],
)
def test_bad_input_gives_status_2_and_one_message(arguments, env, words):
    put(class_folders("data") / "red/empty.jpg", b"")
    job = cli(*arguments, env=env)
    assert (job.wait(), job.stdout, job.stderr.count("error:")) == (2, "", 1)
    assert words in job.stderr and "Traceback" not in job.stderr
    assert not Path("runs").exists()


@pytest.mark.exhaustive
@pytest.mark.slow
def test_benchmark_compares_rank_counts_and_saves_nothing():
    result = cli("benchmark", *TINY, "--dataset=synthetic", "--np=1,2", "--steps=3").result
    one, two = result["scaling"]
    assert result.keys() > RESULT_KEYS and (result["world_size"], result["batch_size"]) == (2, 24)
    assert two["efficiency"] == pytest.approx(two["examples_per_second"] / 2 / one["examples_per_second"], abs=1e-3)
    assert two["independent_examples_per_second"] > 0 and not Path("runs").exists()


@pytest.mark.exhaustive
@pytest.mark.slow
@needs_mpirun
def test_the_mpirun_script_trains_one_model_on_two_ranks():
    result = run([ROOT / "launch/mpirun.sh", "2", "train", *TINY]).result
    assert result["world_size"] == 2 and result["strategy"] in ("horovod", "multi_worker")
    assert len(list(Path("runs").iterdir())) == 1
