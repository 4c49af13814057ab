"""particleflow's own command lines."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
import yaml
from event_files import event, published
from support import COMMAND, ROOT, distance, logged, mpirun, needs_horovod, run

from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.trees import merge, nest
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.translation import batch_limits, recipe_fields
from tf_examples.models import create_model
from tf_examples.optimizers.schedules import RunLength

SHIPPED = ROOT / "parameters/clic-test.yaml"
GAUDI_JOB = (
    "-m -c small.yaml --plot-freq 0 --batch-multiplier 2 --ntrain 50000 --ntest 50000 --nepochs 11 "
    "--benchmark_dir exp_dir"
)
SMALL = {
    "train_test_datasets.physical.batch_per_gpu": 2,
    "setup.optimizer": "sgd",
    "setup.lr": "1e-5",
    "parameters.node_encoding_hidden_dim": 8,
    "parameters.num_graph_layers_id": 1,
    "parameters.num_graph_layers_reg": 0,
    "parameters.output_decoding.dropout": 0,
    "parameters.combined_graph_layer.bin_size": 16,
    "parameters.combined_graph_layer.node_message.output_dim": 8,
}


def edited(changes):
    tree = yaml.safe_load(SHIPPED.read_text())
    for key, value in changes.items():
        tree = merge(tree, nest(key, value))
    Path("small.yaml").write_text(yaml.safe_dump(tree))
    return "small.yaml"


def recipe_of(path, changes=None):
    return resolve(Options(model="mlpf", recipe="clic", set=recipe_fields(Parameters.read(path), changes)))


@pytest.fixture
def mlpf(monkeypatch, capsys):
    published("data/clic_edm_ttbar_pf/1.5.0", [event(10 + 2 * n, n) for n in range(17)], "clic_edm_ttbar_pf")
    monkeypatch.setenv("TFDS_DATA_DIR", str(Path("data").absolute()))
    edited(SMALL)

    def call(line):
        capsys.readouterr()
        dispatch(["mlpf", *line.split()])
        return json.loads(capsys.readouterr().out)

    return call


def test_the_shipped_file_is_the_published_network_and_job():
    recipe = recipe_of(SHIPPED)
    model = create_model(recipe.model.name, **recipe.model.arguments)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 5_468_815
    assert (recipe.optimizer.learning_rate, recipe.schedule.name, recipe.loss.class_weight) == (5e-4, "cosine", 200)
    assert batch_limits(Parameters.read(SHIPPED), 2) == (100, 51_200)


def test_one_cycle_starts_low_and_training_a_part_drops_the_other_terms():
    recipe = recipe_of(edited({"setup.lr_schedule": "onecycle", "setup.trainable": "regression"}))
    rates = [recipe.schedule.rate(step, 5e-4, RunLength(1000, 10)) for step in (0, 150, 300, 1000)]
    assert rates == pytest.approx([2e-5, 2.6e-4, 5e-4, 5e-9])
    assert (recipe.loss.class_weight, recipe.loss.pt.weight) == (0, 10)
    assert "id_*" in recipe.freeze


def test_another_optimizer_or_schedule_leaves_the_files_settings_for_its_own_behind():
    path = edited({"setup.optimizer": "sgd", "optimizer.sgd.momentum": 0.5, "setup.lr_schedule": "onecycle"})
    assert recipe_of(path).optimizer.momentum == 0.5
    recipe = recipe_of(path, {"optimizer.name": "adam", "schedule.name": "exponential"})
    assert (recipe.optimizer.name, recipe.optimizer.learning_rate) == ("adam", 5e-4)
    assert recipe.schedule.name == "exponential"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"setup.lr": None}, "lacks setup.lr"),
        ({"setup.lr": "fast"}, "setup.lr cannot be 'fast'"),
        ({"parameters.combined_graph_layer.kernel.type": "NodePairTrainableKernel"}, "supported are NodePairGaussian"),
    ],
)
def test_bad_files(changes, words):
    with pytest.raises(UsageError, match=words):
        recipe_of(edited(changes))


@pytest.mark.slow
@needs_horovod
def test_the_gaudi_job_counts_each_event_once_and_gives_one_processs_weights_and_jets(mlpf):
    physics = ["--set", "physics_events=9"]
    result = run([*mpirun(2), *COMMAND, "mlpf", "train", *GAUDI_JOB.split(), *physics]).result
    (folder,) = Path("experiments").glob("small_*")
    assert json.loads((folder / "result.json").read_text()) == result
    stats = result["wl-stats"]
    counts = [stats[key] for key in ("num_epochs", "train_set_size", "batch_size_total", "steps_per_epoch", "GPU")]
    assert counts == [11, 17, 8, 3, 2]
    assert result["step"] == 33
    assert result["wl-scores"]["mean_throughput"] == pytest.approx(
        np.mean(17 / np.array(stats["epoch_times"][1:])), abs=0.01
    )
    alone = mlpf("train -c small.yaml -p alone_ --batch-multiplier 4 --set physics_events=9")
    assert distance(folder, *Path("experiments").glob("alone_*")) < 1e-5
    metrics_alone = np.array(list(alone["metrics"].values()), float)
    np.testing.assert_allclose(metrics_alone, np.array(list(result["metrics"].values()), float), rtol=1e-3)
    assert alone["metrics"]["baseline_jet_iqr"] > 0


@pytest.mark.slow
def test_train_resume_evaluate_plots_and_infer(mlpf):
    mlpf("train -c small.yaml --nepochs 1 -j 42")
    (folder,) = Path("experiments").iterdir()
    assert mlpf(f"train -c small.yaml --nepochs 2 -w {folder}")["step"] == 18 == logged(folder, "eval")[1]["step"]

    found = mlpf(f"evaluate --train-dir {folder} --nevents 12")["datasets"]["clic_edm_ttbar_pf"]
    assert found["examples"] == 12
    assert found["metrics"]["baseline_jet_median"] == pytest.approx(1, abs=0.1)
    row = pq.read_table(found["files"][0]).to_pylist()[11]
    (outputs,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x:0": [row["inputs"]]})
    assert outputs.shape == (1, 32, 14)
    assert outputs[0, :, :6].argmax(1).tolist() == row["particles"]["pred"]["cls_id"]
    np.testing.assert_allclose(outputs[0, :, 13], row["particles"]["pred"]["energy"], rtol=1e-3, atol=1e-3)

    pictures = {Path(file).name for file in mlpf(f"plots --train-dir {folder} --only=losses,jet_pt")["files"]}
    assert {"losses.png", "jet_pt.png", "jet_pt.pdf"} < pictures

    Path("timing.json").write_text('{"results": ["earlier"]}')
    timing = mlpf(f"infer --train-dir {folder} --bs 4 -o timing.json")
    assert timing["wl-stats"]["steps_per_run"] == 5
    assert json.loads(Path("timing.json").read_text())["results"] == ["earlier", timing]


@pytest.mark.slow
def test_find_lr(mlpf):
    found = mlpf("find-lr -c small.yaml -l")
    assert 1e-7 < found["rate_at_lowest_loss"] <= 1.001e-2
    assert Path("lr_finder.jpg").read_bytes()[:2] == b"\xff\xd8"
