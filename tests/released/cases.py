"""The short runs whose results must not change, and the calls that make them.

The same calls run under the released code, in record.py, and under today's code, in the tests. They therefore use the
public interface only.
"""

import contextlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from released import history

import tf_examples
from tf_examples.cli.main import dispatch

STEPS = 5
RESUMED_STEPS = 7
# An evaluation before the last one lets the best checkpoint differ from the last.
EVAL_STEPS = 3
NOT_REPEATABLE = ("time", "examples_per_second")


@dataclass(frozen=True)
class Case:
    """One run of a `tiny` recipe on synthetic data.

    Attributes:
        name: Starts with the domain, so that `pytest -k` can select one.
        model: A family, or a function that builds a model for the `custom` family.
        task: The value of `--task`.
        settings: Recipe fields to change.
        stored: Whether the run folder is kept as well as the curve.
        inputs: The kind of file that `predict` is given, as named in inputs.py.
        starts_from: The case whose stored run is given as `--weights`.
        former_defaults: What the recipe gave when the case was recorded. A resumed run must find these by itself.
    """

    name: str
    model: str | Callable
    task: str
    settings: dict = field(default_factory=dict)
    stored: bool = True
    inputs: str | None = None
    starts_from: str | None = None
    former_defaults: dict = field(default_factory=dict)

    @property
    def data(self):
        if isinstance(self.model, str):
            return "synthetic"
        random = np.random.RandomState(0)
        # Eighths multiply and add without rounding, so the data has one fingerprint on every processor.
        features = np.float32(random.randint(-16, 17, (80, 6)) / 8)
        scores = features @ np.float32(random.randint(-8, 9, (6, 3)) / 8)
        return features, scores.argmax(axis=1) if self.task == "classification" else scores

    def flags(self, **flags):
        """The keyword arguments of `tf_examples.train` that describe this case."""
        settings = {"log_steps": 1, "eval_steps": EVAL_STEPS, **self.settings}
        return {"data": self.data, "task": self.task, "recipe": "tiny", "set": settings, **flags}


def perceptron(input_shape):
    import keras

    hidden = [keras.layers.Dense(8, "tanh"), keras.layers.LayerNormalization()]
    return keras.Sequential([keras.Input(input_shape), *hidden, keras.layers.Dense(3)])


def perceptron_with_noise(input_shape):
    import keras

    hidden = [keras.layers.Dense(8, "tanh"), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
    return keras.Sequential([keras.Input(input_shape), *hidden, keras.layers.Dense(3)])


def family(domain, name, task, inputs):
    return Case(f"{domain}-{name}-{task}", name, task, inputs=inputs)


def variant(domain, name, task, label, settings, starts_from=None):
    """A family with settings that its `tiny` recipe leaves off."""
    return Case(f"{domain}-{name}-{task}-{label}", name, task, settings, stored=False, starts_from=starts_from)


def optimizer(label, **fields):
    """The decay is strong and the clipping tight, so that a mistake in either shows in five steps."""
    fields = {"name": label, "base_rate": 0.05, "weight_decay": 0.2, "clip_norm": 1.5, **fields}
    settings = {f"optimizer.{key}": value for key, value in fields.items()}
    return Case(f"optimizer-{label}", perceptron, "classification", settings)


def schedule(label, **fields):
    unit = {} if label in ("constant", "inverse_sqrt") else {"unit": "steps"}  # these two have no times
    fields = {"name": label, **unit, "warmup_steps": 2, **fields}
    settings = {f"schedule.{key}": value for key, value in fields.items()}
    settings["optimizer.base_rate"] = 0.05
    return Case(f"schedule-{label}", perceptron, "classification", settings, stored=False)


def engine(label, settings, model=perceptron):
    return Case(f"engine-{label}", model, "classification", {"optimizer.base_rate": 0.05, **settings})


def encoders():
    inputs_of_task = {"classification": "sentences", "question_answering": "questions", "pretraining": "gaps"}
    for name in ("bert", "distilbert", "albert", "electra", "roberta"):
        for task, inputs in inputs_of_task.items():
            yield family("language", name, task, inputs)


CLASSIFIERS = ("resnet", "resnext", "densenet", "mobilenet_v2", "vit", "cifar_cnn")
LATER_CLASSIFIERS = ("googlenet", "efficientnet", "vgg16")
AUGMENTATION = {
    "data.crop": "resized",
    "augment.rotation": 10,
    "augment.brightness": 0.2,
    "augment.saturation": 0.3,
    "augment.mixup": 0.4,
    "augment.cutmix": 1.0,
    "loss.label_smoothing": 0.1,
}
# Under the `tiny` recipe's own momentum head, every regression loss on synthetic events is 0.
EVERY_LOSS = {
    "model.heads.momentum": "pt_correction",
    "loss.class_by_pt": True,
    "loss.regression_by_pt": True,
    "loss.energy.kind": "squared_log",
    "loss.event": "gen_jet_logcosh",
    "loss.met.weight": 0.1,
}
FROZEN = {"freeze": ["backbone"]}
# The student starts from scratch, so that it disagrees with the teacher.
TEACHER = {"model.weights": None, "seed": 1, "distillation.teacher": "earlier/run", "distillation.temperature": 0.25}
SMALL_ATTENTION = {
    "model.width": 16,
    "model.attention_heads": 2,
    "model.random_features": 8,
    "model.encoder_blocks": 1,
    "model.id_blocks": 1,
    "model.regression_blocks": 1,
    "model.heads": {"widths": [8], "dropout": 0},
}

CASES = [
    *(family("vision", name, "classification", "pictures") for name in CLASSIFIERS),
    *(Case(f"vision-{name}-classification", name, "classification", stored=False) for name in LATER_CLASSIFIERS),
    variant("vision", "resnet", "classification", "augmented", AUGMENTATION),
    variant("vision", "resnet", "classification", "rand_augment", {"augment.rand_augment": 2}),
    variant("vision", "resnet", "classification", "fine_tuned", FROZEN, "vision-resnet-classification"),
    *(
        family("segmentation", name, "segmentation", "grey_pictures")
        for name in ("unet2d", "unet_industrial", "segnet")
    ),
    family("segmentation", "unet3d", "segmentation", "volumes"),
    family("generative", "cyclegan", "translation", "pictures"),
    *(family("detection", name, "detection", "pictures") for name in ("ssd", "retinanet", "efficientdet", "mask_rcnn")),
    *encoders(),
    variant("language", "bert", "classification", "dropout", {"model.dropout": 0.2, "model.attention_dropout": 0.2}),
    variant("language", "bert", "classification", "fine_tuned", {}, "language-bert-pretraining"),
    variant("language", "bert", "pretraining", "distilled", TEACHER, "language-bert-pretraining"),
    family("language", "transformer", "translation", "sentences"),
    family("language", "t5", "text_to_text", "sentences"),
    Case("language-bart-summarization", "bart", "summarization", stored=False),
    Case("language-bart-classification", "bart", "classification", stored=False),
    Case("language-gpt2-language_modeling", "gpt2", "language_modeling", stored=False),
    family("tables", "wide_deep", "classification", "table"),
    family("tables", "fused_mlp", "classification", "table"),
    family("tables", "fused_mlp", "regression", "table"),
    family("fields", "fused_mlp", "image_fitting", "pictures"),
    family("physics", "mlpf", "particle_flow", "events"),
    variant("physics", "mlpf", "particle_flow", "every_loss", EVERY_LOSS),
    Case(
        "physics-mlpf_transformer-particle_flow",
        "mlpf_transformer",
        "particle_flow",
        SMALL_ATTENTION,
        former_defaults={"model.heads.momentum": "direct"},
    ),
    Case("custom-classification", perceptron, "classification"),
    Case("custom-regression", perceptron, "regression"),
    optimizer("sgd"),
    optimizer("nesterov", name="sgd", nesterov=True, decay_vectors=True),
    optimizer("adam"),
    optimizer("adamw", beta_1=0.8, beta_2=0.9, epsilon=1e-3),
    optimizer("rmsprop", base_rate=0.02),
    optimizer("rmsprop_centered", name="rmsprop", base_rate=0.02, centered=True, epsilon=0.01),
    optimizer("lars", base_rate=0.2, trust_coefficient=0.3),
    optimizer("lamb"),
    optimizer("ftrl", base_rate=0.2),
    schedule("constant", warmup_steps=3, warmup_start_rate=0.01),
    schedule("step", warmup_steps=1, unit="epochs", boundaries=[0.4, 0.7], factor=0.5),
    schedule("cosine", end_rate=0.005),
    schedule("polynomial", warmup_steps=None, warmup_fraction=0.2, power=2, decay_start=2, decay_end=6),
    schedule("exponential", warmup_steps=0, period=2, factor=0.5),
    schedule("inverse_sqrt"),
    schedule("one_cycle"),
    engine("ema", {"ema_decay": 0.6}),
    engine("accumulation", {"accumulation_steps": 3, "optimizer.rate_scaling": "sqrt"}),
    engine("dropout", {"accumulation_steps": 2, "seed": 7}, perceptron_with_noise),
]


def train(case, run):
    """Train a case from its start, and return its curve and its final metrics."""
    flags = case.flags(model_dir=run, steps=STEPS)
    flags["set"] |= case.former_defaults
    if case.starts_from:
        history.unpack_run(case.starts_from, "earlier")
        flags["weights"] = "earlier/run"
    result = tf_examples.train(case.model, **flags)
    return outcome(result, run, after_step=0)


def resume(case, run):
    """Continue a finished run, and return the new part of its curve and its final metrics."""
    result = tf_examples.train(case.model, **case.flags(model_dir=run, steps=RESUMED_STEPS))
    return outcome(result, run, after_step=STEPS)


def outcome(result, run, after_step):
    curve = [record for record in logged(run, "train") if record["step"] > after_step]
    return {"curve": curve, "metrics": result["metrics"], "examples": result["examples"], "step": result["step"]}


def logged(run, split):
    """The records of metrics.jsonl for one split, without what depends on the clock."""
    records = []
    for line in Path(run, "metrics.jsonl").read_text().splitlines():
        record = json.loads(line)
        if record.pop("split") == split:
            records.append({name: value for name, value in record.items() if name not in NOT_REPEATABLE})
    return records


def command(*arguments):
    """Run a command in this process, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = dispatch([str(argument) for argument in arguments])
    assert status == 0, arguments
    return printed.getvalue()


def predict(run, inputs, output):
    return json.loads(command("predict", f"--model_dir={run}", f"--input={inputs}", f"--output={output}"))


def saved_model_outputs(run):
    """Load `model.keras` as a user would, and return its outputs on fixed inputs as a flat list of arrays."""
    import keras

    import tf_examples.models  # noqa: F401

    model = keras.saving.load_model(Path(run, "model.keras"))
    random = np.random.RandomState(0)

    def example(spec):
        shape = [2, *(size or 16 for size in spec.shape[1:])]
        if "int" in spec.dtype:
            return random.randint(0, 2, shape).astype(spec.dtype)
        is_picture = len(shape) == 4
        return random.uniform(0, 255 if is_picture else 1, shape).astype(spec.dtype)

    inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    outputs = model(keras.tree.map_structure(example, inputs), training=False)
    return [keras.ops.convert_to_numpy(output) for output in keras.tree.flatten(outputs)]
