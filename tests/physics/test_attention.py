"""The attention network: against upstream's stored outputs and plain NumPy, and from training to export."""

import json
import shlex
import sys
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from applications import randomise
from event_files import event, published
from numpy_attention import NumpyAttention, numpy_losses
from safetensors.numpy import load_file, save_file
from support import distance, in_process, needs_mpirun, on_ranks, run, sample

import tf_examples
from tf_examples.cli.main import dispatch
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.jobs import create_trainer
from tf_examples.models import ParticleAttention, create_model
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.convert.mlpf import CONVERSION, state_dict_of
from tf_examples.models.physics.schemas import SCHEMAS
from tf_examples.models.weights import WeightsError
from tf_examples.tasks.particle_flow.events.synthetic import SyntheticEvents
from tf_examples.tasks.particle_flow.losses import check_loss, event_losses, loss_counts
from tf_examples.tasks.particle_flow.outputs import class_probabilities, predicted_particles

LOSS = resolve(Options(model="mlpf_attention")).loss
SMALL = {"width": 16, "head_size": 8, "blocks": 2}
UPSTREAM_TERMS = {"presence": "Classification_binary", "cls": "Classification"}


def events(*lengths, schema="clic", pad_to=1):
    return SyntheticEvents(np.array(lengths), SCHEMAS[schema], seed=0, pad_to=pad_to).fetch(np.arange(len(lengths)))


def mean_losses(elements, truth, outputs):
    elements, truth = tf.constant(elements), tf.constant(truth)
    counts = loss_counts(elements, truth, is_attention=True)
    sums = event_losses(LOSS, elements, truth, outputs)
    return {name: float(np.sum(values) / np.sum(counts[name])) for name, values in sums.items()}


def assert_same_outputs(found, expected, tolerance=1e-4):
    for name in ("bid", "id", "momentum"):
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.fixture(scope="module")
def small():
    return randomise(ParticleAttention(**SMALL))


@pytest.fixture
def stored(small):
    save_file(state_dict_of(small), "small.safetensors")
    return "small.safetensors"


def test_upstreams_weights_give_upstreams_outputs_and_losses():
    folder = sample("mlpf-formats/attention_v3")
    expected = load_file(folder / "expected.safetensors")
    elements = expected["X"]
    outputs = create_model("mlpf_attention", weights=folder / "model.safetensors")(elements)
    assert_same_outputs(outputs, expected)

    truth = expected["ytarget"][..., :8].copy()
    truth[..., [2, 6]] = np.exp(truth[..., [2, 6]]) * elements[..., [1, 5]]
    losses = mean_losses(elements, truth, outputs)
    assert sum(losses.values()) == pytest.approx(expected["loss/Total"].item(), abs=1e-4)
    for name, loss in losses.items():
        assert loss == pytest.approx(
            expected[f"loss/{UPSTREAM_TERMS.get(name, f'Regression_{name}')}"].item(), abs=1e-4
        )

    # The other tests rest on this reference.
    reference = NumpyAttention(load_file(folder / "model.safetensors"), head_size=8)
    assert_same_outputs(reference(elements[0]), {name: value[0] for name, value in expected.items()})


def test_the_preset_is_the_published_network_under_its_own_recipe():
    recipe = resolve(Options(model="mlpf_attention"))
    model = create_model(recipe.model.name, **recipe.model.arguments)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == model.count_params() == 2_719_506
    assert (recipe.steps, recipe.batch_size, recipe.loss.presence_weight) == (100_000, 1024, 10)
    assert resolve(Options(model="mlpf_attention", recipe="cms")).model.arguments == {"schema": "cms_v3"}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        pytest.param({"schema": "cms_v3", "task_queries": False}, marks=pytest.mark.exhaustive),
        pytest.param({"schema": "cld_hits", "input_encoding": "joint", "blocks": 1}, marks=pytest.mark.exhaustive),
    ],
)
def test_a_padded_batch_gives_what_numpy_gives_for_each_event_alone(small, changes):
    model = randomise(ParticleAttention(**SMALL | changes)) if changes else small
    schema = SCHEMAS[changes.get("schema", "clic")]
    batch = events(21, 1, 9, schema=schema.name, pad_to=30)
    elements = batch["X"]
    is_real = elements[..., 0] > 0
    elements[~is_real, 1:] = 1e3  # only the first column says what is padding
    outputs = model(elements)

    reference = NumpyAttention(state_dict_of(model), SMALL["head_size"], schema.used_types)
    alone = [reference(rows[real]) for rows, real in zip(elements, is_real, strict=True)]
    expected = {name: np.concatenate([one[name] for one in alone]) for name in outputs}
    assert_same_outputs({name: value[is_real] for name, value in outputs.items()}, expected, 3e-4)
    assert not any(np.any(value[~is_real]) for value in outputs.values())
    expected_losses = numpy_losses(elements[is_real], batch["truth"][is_real], expected)
    assert mean_losses(elements, batch["truth"], outputs) == pytest.approx(expected_losses, rel=1e-3)


def test_particles_are_in_gev_with_a_real_mass_and_exist_where_the_first_head_says(small):
    elements = events(40)["X"]
    outputs = small(elements)
    classes, charges, pt, eta, _, _, energy = predicted_particles(elements, outputs)[0].numpy().T
    exists = outputs["bid"][0, :, 1] > outputs["bid"][0, :, 0]
    assert np.array_equal(classes, np.where(exists, np.argmax(outputs["id"][0], axis=1), 0)) and not charges.any()
    np.testing.assert_allclose(np.log(pt / elements[0, :, 1]), outputs["momentum"][0, :, 0], atol=1e-5)
    assert np.all(energy >= pt * np.cosh(eta) * (1 - 1e-5))
    np.testing.assert_allclose(np.sum(class_probabilities(outputs), axis=-1), 1, atol=1e-5)


def test_elements_without_momentum_and_empty_events_have_finite_gradients(small):
    batch = events(8, 8)
    batch["X"][0, :3, 1] = batch["X"][0, 2:5, 5] = 0
    batch["X"][1] = batch["truth"][1] = 0
    with tf.GradientTape() as tape:
        terms = event_losses(LOSS, tf.constant(batch["X"]), tf.constant(batch["truth"]), small(batch["X"]))
        total = tf.reduce_sum(list(terms.values()))
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(total, small.trainable_weights))


def test_a_state_dict_decides_the_sizes_and_loads_whole(small, stored):
    save_file({f"module.{name}": value for name, value in load_file(stored).items()}, "wrapped.safetensors")
    Path("architecture.json").write_text(json.dumps({"attention": {"head_dim": 8}}))
    loaded = create_model("mlpf_attention", weights="wrapped.safetensors")
    assert_same_outputs(loaded(events(7)["X"]), small(events(7)["X"]), 0)
    assert not load_report(loaded).new_layers


@pytest.mark.slow
@pytest.mark.parametrize("source", ["state_dict", pytest.param("run", marks=pytest.mark.exhaustive)])
def test_another_detector_starts_from_the_weights_that_fit(small, stored, source):
    if source == "run":
        stored = "run"
        settings = {f"model.{name}": value for name, value in SMALL.items()} | {"model.scale_inputs": False}
        small = tf_examples.train(
            "mlpf", data="synthetic", recipe="attention_tiny", model_dir="run", set=settings
        ).model
    cms = create_model("mlpf_attention", weights=stored, schema="cms_v3", head_size=8)
    assert set(load_report(cms).new_layers) == {"encoder", "encoder_out", "head_id", "head_pt", "head_energy"}
    theirs, ours = state_dict_of(small), state_dict_of(cms)
    shared = [name for name in theirs if name.startswith(("backbone", "classification", "regression", "nn_eta"))]
    assert len(shared) > 50 and all(np.array_equal(theirs[name], ours[name]) for name in shared)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors: tensors.pop("nn0.0.weight"), "not the state_dict"),
        (lambda tensors: tensors.pop("backbone.1.seq.2.bias"), "backbone.1.seq.2"),
        pytest.param(lambda tensors: tensors.pop("nn_pid.0.bias"), "nn_pid.0", marks=pytest.mark.exhaustive),
        pytest.param(lambda tensors: tensors.update(more=np.ones(2)), "unused", marks=pytest.mark.exhaustive),
    ],
)
def test_a_state_dict_of_another_network_is_refused(stored, damage, message):
    tensors = load_file(stored)
    damage(tensors)
    save_file(tensors, "other.safetensors")
    with pytest.raises(WeightsError, match=message):
        create_model("mlpf_attention", weights="other.safetensors")


def test_a_pickle_is_refused_with_the_line_that_the_manual_has():
    Path("my run.pth").write_bytes(b"never read")
    with pytest.raises(WeightsError, match="pickle") as refusal:
        create_model("mlpf_attention", weights="my run.pth")
    command = shlex.split(str(refusal.value).partition(": ")[2])
    assert command == ["python", "-c", CONVERSION, "my run.pth", "my run.safetensors"]
    assert CONVERSION in (Path(__file__).parents[2] / "docs" / "particle-flow.md").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_that_line_converts_a_checkpoint(stored):
    torch = pytest.importorskip("torch", reason="no PyTorch: install the peers extra")
    tensors = load_file(stored)
    state = {name: torch.from_numpy(value) for name, value in tensors.items()}
    torch.save({"model_state_dict": state, "optimizer_state_dict": {}, "extra_state": {"step": 1}}, "best.pth")
    assert run([sys.executable, "-c", CONVERSION, "best.pth", "best.safetensors"]).wait() == 0
    np.testing.assert_equal(load_file("best.safetensors"), tensors)


@pytest.mark.parametrize(
    ("is_attention", "changes"),
    [(True, {"charge_weight": 1}), (True, {"focal_alpha": 0.5}), (False, {"presence_weight": 1})],
)
def test_a_loss_setting_of_the_other_generation_is_refused(is_attention, changes):
    with pytest.raises(tf_examples.UsageError, match=f"loss.{next(iter(changes))}"):
        check_loss(LOSS.model_copy(update=changes), is_attention)


@pytest.mark.slow
def test_the_export_has_upstreams_inputs_and_outputs(small, stored):
    dispatch(
        [
            "export",
            "--model=mlpf_attention",
            f"--weights={stored}",
            "--set=model.head_size=8",
            "--format=onnx",
            "--output=out",
        ]
    )
    session = onnxruntime.InferenceSession("out/model.onnx")
    assert [spec.name for spec in session.get_inputs()] == ["Xfeat_normed", "mask"]
    assert [spec.name for spec in session.get_outputs()] == ["bid", "id", "momentum", "pu"]
    elements = events(12, 12, 12)["X"]
    mask = np.ones((3, 12), np.float32)
    mask[1, 5:] = 0
    *outputs, pileup = session.run(None, {"Xfeat_normed": elements, "mask": mask})
    assert_same_outputs(dict(zip(("bid", "id", "momentum"), outputs, strict=True)), small(elements * mask[..., None]))
    assert pileup.shape == (3, 12, 2) and not pileup.any()


@pytest.mark.slow
@needs_mpirun
def test_two_ranks_give_the_one_process_weights_and_physics():
    published("data/3.2.0", [event(12 + number, number) for number in range(23)])
    settings = {"physics_events": 23, "data.eval_events": 23, "model.geometry": True}
    call = {"model": "mlpf", "recipe": "attention_tiny", "data": "data", "batch_size": 7, "steps": 8, "set": settings}
    (alone,) = in_process([{**call, "model_dir": "alone"}])
    (shared,) = on_ranks(2, [{**call, "model_dir": "shared"}])
    assert shared["world_size"] == 2 and 0 < alone["metrics"]["jet_error"] < 1
    assert distance("alone", "shared") < 1e-5
    # A score that has nothing to be measured on is None.
    found, expected = (
        {key: value for key, value in r["metrics"].items() if value is not None} for r in (shared, alone)
    )
    assert "jet_iqr" in expected and found == pytest.approx(expected, rel=1e-3, abs=1e-4)

    # The run also loads, as a predictor and as a Keras file.
    elements = event(9)["X"]
    (predicted,) = tf_examples.load("shared").predict([elements])
    expected = predicted_particles(elements[None], keras.models.load_model("alone/model.keras")(elements[None]))
    np.testing.assert_allclose(predicted["particles"]["pred"]["pt"], expected[0, :, 2], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "flags",
    [
        {"dtype": "bf16", "set": ["model.geometry=true"]},
        {"dtype": "fp16", "set": ["model.dropout=0.1", "model.attention_dropout=0.1", "model.activation=gelu"]},
        {"jit": "on", "set": ["model.schema=cms_v3"]},
        {"set": ["model.schema=cld_hits", "loss.event=gen_jet_logcosh", "loss.event_weight=0.1"]},
    ],
    ids=["bf16", "fp16", "xla", "hits"],
)
def test_it_memorises_a_batch(flags):
    with create_trainer(
        Options(model="mlpf", recipe="attention_tiny", dataset="synthetic", learning_rate=0.02, **flags)
    ) as trainer:
        batches = trainer.next_batches()
        losses = [trainer.train_on(batches, trainer.examples_in(0)).loss for _ in range(80)]
    assert losses[-1] < losses[0] / 2
