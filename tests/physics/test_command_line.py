"""The commands of particleflow 1.6, run on small files."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
from event_files import event, published
from particleflow_files import CLIC, edited, mlpf
from support import COMMAND, distance, logged, mpirun, needs_horovod, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tf_examples import UsageError, load
from tf_examples.interop.mlpf import experiments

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


@pytest.fixture(autouse=True)
def _ttbar(monkeypatch):
    published("data/clic_edm_ttbar_pf/1.5.0", [event(10 + 2 * n, n) for n in range(17)], "clic_edm_ttbar_pf")
    monkeypatch.setenv("TFDS_DATA_DIR", str(Path("data").absolute()))
    edited(SMALL)


def history(folder, epoch):
    return json.loads((folder / f"history/history_{epoch}.json").read_text())


@pytest.mark.exhaustive
@pytest.mark.slow
@needs_horovod
def test_the_gaudi_job_counts_each_event_once_and_gives_one_processs_weights_and_jets():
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
    assert history(folder, 11)["val_loss"] == result["metrics"]["loss"]
    assert not (folder / "weights").exists()
    alone = mlpf("train -c small.yaml -p alone_ --batch-multiplier 4 --set physics_events=9")
    assert distance(folder, *Path("experiments").glob("alone_*")) < 1e-5
    metrics_alone = np.array(list(alone["metrics"].values()), float)
    np.testing.assert_allclose(metrics_alone, np.array(list(result["metrics"].values()), float), rtol=1e-3)
    assert alone["metrics"]["baseline_jet_iqr"] > 0


@pytest.mark.slow
def test_particleflows_smoke_test_with_its_one_data_set():
    edited(SMALL, CLIC, "clic.yaml")
    check = "--customize pipeline_test"
    result = mlpf(f"train --config clic.yaml --nepochs 1 {check} --ntrain 10 --ntest 10 -j 42")
    (folder,) = Path("experiments").iterdir()
    assert result["step"] == 2 and (folder / "42.txt").read_text() == "42\n"

    first = history(folder, 1)
    assert [path.name for path in folder.glob("weights/*")] == [f"weights-01-{first['val_loss']:.6f}.hdf5"]
    for prefix in ("", "val_"):
        momentum = sum(first[f"{prefix}{name}_loss"] for name in ("pt", "eta", "sin_phi", "cos_phi", "energy"))
        total = 100 * first[f"{prefix}cls_loss"] + first[f"{prefix}charge_loss"] + 10 * momentum
        assert first[f"{prefix}loss"] == pytest.approx(total, rel=1e-5)
    physics = [f"val_{kind}_{name}" for kind in ("jet", "met") for name in ("med", "iqr", "wd")]
    physics.append("val_jet_matched_frac")
    written, scored = (np.array([metrics[name] for name in physics], float) for metrics in (first, result["metrics"]))
    np.testing.assert_allclose(written, scored, rtol=1e-3)
    assert json.loads((folder / "logs/history/history_0.json").read_text()).items() > first.items()
    assert list(folder.glob("history/epoch_1/*.png"))
    events = EventAccumulator(str(folder / "logs/train")).Reload()
    assert events.Scalars("epoch_loss")[0].value == pytest.approx(first["loss"])
    assert sum(events.Histograms("encoder_0/kernel")[0].histogram_value.bucket) == 19 * 8

    weights = "--weights ./experiments/clic*/weights/weights-01-*.hdf5"
    found = mlpf(f"evaluate --nevents 10 {check} --train-dir ./experiments/clic* {weights}")["datasets"]
    assert list(found) == ["clic_edm_ttbar_pf"]
    (predictions,) = found["clic_edm_ttbar_pf"]["files"]
    assert Path(predictions).parent == folder / "evaluation/epoch_1/clic_edm_ttbar_pf"
    assert found["clic_edm_ttbar_pf"]["metrics"]["val_met_wd"] == pytest.approx(first["val_met_wd"], rel=1e-4)
    row = pq.read_table(predictions).to_pylist()[9]
    (outputs,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x:0": [row["inputs"]]})
    assert outputs[0, :, :6].argmax(1).tolist() == row["particles"]["pred"]["cls_id"]
    np.testing.assert_allclose(outputs[0, :, 13], row["particles"]["pred"]["energy"], rtol=1e-3, atol=1e-3)

    pictures = mlpf("plots --train-dir ./experiments/clic* --only=met_response")["files"]
    assert any(Path(file).is_relative_to(Path(predictions).parent) for file in pictures)

    with pytest.raises(UsageError, match=r"(?s)4 data set.*qq_pf.*pu10_pf.*tautau_pf.*fullhad_pf"):
        mlpf(f"evaluate --train-dir {folder} --config {folder}/config.yaml")
    with pytest.raises(UsageError, match=r"(?s)does not exist.*weights-01-.*best.safetensors"):
        mlpf(f"evaluate --train-dir {folder} --weights {folder}/weights/weights-07-*.hdf5")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_resuming_and_the_weights_of_each_epoch():
    shutil.copytree("data/clic_edm_ttbar_pf", "data/other")
    validation = {"do_validation_callback": True, "validation_dataset": "other", "validation_num_events": 3}
    edited(
        SMALL
        | validation
        | {"do_checkpoint_callback": True, "setup.trainable": "regression", "parameters.num_graph_layers_reg": 1}
    )
    mlpf("train -c small.yaml --nepochs 1 --plot-freq 2")
    (folder,) = Path("experiments").iterdir()
    (first,) = folder.glob("weights/*")
    after_one_epoch = load(folder).model
    assert mlpf(f"train -c small.yaml --nepochs 2 --plot-freq 2 -w {first}")["step"] == 18
    assert logged(folder, "eval")[-1]["step"] == 18
    assert "val_met_wd" in history(folder, 2).keys() - history(folder, 1).keys()
    with pytest.raises(UsageError, match="has got further than weights-01"):
        mlpf(f"train -c small.yaml --nepochs 3 -w {first}")

    # Plain Keras reads the file, though some layers were frozen when it was written.
    model = load(folder).model
    model.load_weights(first)
    for loaded, expected in zip(model.get_weights(), after_one_epoch.get_weights(), strict=True):
        np.testing.assert_array_equal(loaded, expected)

    # This is what a run leaves that was stopped in its last evaluation.
    for path in (folder / "result.json", folder / "history/history_2.json", *folder.glob("weights/weights-02-*")):
        path.unlink()
    result = mlpf(f"train -c small.yaml --nepochs 2 --plot-freq 2 -w {folder}")
    assert history(folder, 2)["val_loss"] == result["metrics"]["loss"]
    assert sorted(weights.epoch for weights in experiments.saved_weights(folder)) == [1, 2]

    mlpf(f"evaluate --train-dir {folder} --nevents 3 --weights {folder}/checkpoints/step-00000009.safetensors")
    assert [path.name for path in folder.glob("evaluation/*")] == ["epoch_1"]
    Path("timing.json").write_text('{"results": ["earlier"]}')
    timing = mlpf(f"infer --train-dir {folder} --bs 4 --nevents 17 -o timing.json")
    assert timing["wl-stats"]["steps_per_run"] == 5
    assert json.loads(Path("timing.json").read_text())["results"] == ["earlier", timing]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_find_lr():
    found = mlpf("find-lr -c small.yaml -l")
    assert 1e-7 < found["rate_at_lowest_loss"] <= 1.001e-2
    assert Path("lr_finder.jpg").read_bytes()[:2] == b"\xff\xd8"


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("hypertune -o search --search model.width=8,12", "search"),
        ("raytune -n first --nepochs 2 --search optimizer.learning_rate=1e-6..1e-5:log", "ray_results/first"),
    ],
)
def test_searches_run_as_tune(line, folder):
    edited(SMALL | {"hypertune.hyperband.max_epochs": 2, "raytune.asha.grace_period": 1}, CLIC)
    shutil.copytree("data/clic_edm_ttbar_pf", "data/clic_edm_qq_pf")
    mlpf(f"{line} -c small.yaml --ntrain 4 --ntest 4 --trials 2")
    assert len(list(Path(folder).glob("**/config.yaml"))) == 2


def test_every_missing_data_set_is_named_before_a_folder_is_made():
    edited(SMALL | {"validation_dataset": "clic_edm_zh_tautau_pf"}, CLIC)
    with pytest.raises(UsageError, match=r"(?s)2 data set.*clic_edm_qq_pf.*clic_edm_zh_tautau_pf"):
        mlpf("train -c small.yaml")
    assert not Path("experiments").exists()


def test_counting_events():
    counts = {"clic_edm_ttbar_pf": {"train": 17, "test": 17}}
    assert mlpf("test-datasets -c small.yaml") == {"datasets": counts}
    Path("data").rename("moved")
    assert mlpf("test-datasets -c small.yaml --set data.dir=moved") == {"datasets": counts}


def test_only_the_weights_with_the_lowest_loss_are_kept():
    names = ["weights-01-10.500000.hdf5", "weights-02-9.250000.hdf5", "weights-03-nan.hdf5", "weights-mine.hdf5"]
    Path("run/weights").mkdir(parents=True)
    for name in names:
        Path("run/weights", name).touch()
    assert len(mlpf("delete-all-but-best-ckpt -t run -d")["would_delete"]) == 2
    assert len(list(Path("run/weights").iterdir())) == 4
    mlpf("delete-all-but-best-ckpt -t run")
    assert sorted(path.name for path in Path("run/weights").iterdir()) == [names[1], names[3]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train -g -c small.yaml", "leave out -g"),
        ("raytune-analysis -d results/first -s", "tf-examples report results/first"),
        ("count-skipped -d results/first", "tf-examples report results/first"),
        (f"raytune -c {CLIC} -n first", "--search optimizer.learning_rate"),
        (f"hypertune -c {CLIC} -o data -r", "deletes nothing"),
        ("evaluate --train-dir data", "data is not an experiment"),
        ("delete-all-but-best-ckpt -t data", "has no weights"),
    ],
    ids=lambda text: text.split()[0],
)
def test_refusals_say_what_to_do(line, words):
    with pytest.raises(UsageError, match=words):
        mlpf(line)
