"""What the released README, manual and examples show still works. They are read from git."""

import json
import re
import shlex
import subprocess
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml
from released import cases, history
from support import ROOT, downloaded

import tf_examples
import tf_examples.models
from tf_examples.cli.main import dispatch
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve

if not history.has_commit(history.RELEASED):
    pytest.skip(f"the git history here lacks the released commit, {history.RELEASED}", allow_module_level=True)


def resolve_recipe(model, recipe=None, task=None, assignments=(), weights=None):
    """Check a recipe as `train` would, without data or training. This is the only use of internal names here."""
    resolve(Options(model=model, recipe=recipe, task=task, set=assignments, weights=weights))


def released_text(path):
    """The text of a file, or the listing of a folder, in the released commit."""
    return subprocess.check_output(["git", "show", f"{history.RELEASED}:{path}"], cwd=ROOT, text=True)


def released_files(folder, suffix):
    names = [name for name in released_text(folder).splitlines() if name.endswith(suffix)]
    return {name.removesuffix(suffix): released_text(f"{folder}/{name}") for name in names}


def without_other_projects(page):
    """The pages on moving over show another project's commands in the column before ours."""
    return re.sub(r"\|[^|\n]*(\| `(?:tf-examples|--)[^|\n]*\|(?:[^|\n]*\|)?)$", r"\1", page, flags=re.MULTILINE)


PAGES = {"README": released_text("README.md"), **released_files("docs", ".md")}
# This page is about the inside, which is free to change.
del PAGES["architecture"]
for name in ("from-habana", "from-particleflow"):
    PAGES[name] = without_other_projects(PAGES[name])
TEXT = "\n".join(PAGES.values()).replace("\\\n", " ")


def blocks(language, text=TEXT):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


# Each piece of inline code, and each line of a shell block.
SPANS = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", TEXT, flags=re.DOTALL)) + "".join(blocks("sh")).splitlines()
WORDS = set(re.findall(r"\w+(?:\.\w+)*", " ".join(SPANS)))


def run_python(page, number, **given):
    """Run a page's block of Python with the names that it assumes, and return the names that it leaves."""
    names = {"tf": tf, "tf_examples": tf_examples, **given}
    exec(blocks("python", PAGES[page])[number], names)
    return names


def test_each_block_of_python_has_a_test_below():
    counts = {page: len(blocks("python", text)) for page, text in PAGES.items() if blocks("python", text)}
    assert counts == {"own-models": 3, "fused-mlp": 1, "detection": 1, "vision": 1}
    assert list(released_files("examples", ".py")) == ["hello_world"]


def test_python_trains_a_model_of_your_own():
    x = np.random.RandomState(0).normal(size=(70, 4)).astype(np.float32)
    result = run_python("own-models", 0, build=cases.perceptron, x=x, y=x[:, :3].argmax(axis=1))["result"]
    assert result["step"] == 10 and 0 <= result["metrics"]["accuracy"] <= 1
    assert result.keys() >= {"examples", "world_size", "device", "strategy", "dtype", "examples_per_second"}


def test_python_defines_a_task_of_your_own():
    task = run_python("own-models", 1)["Reconstruction"]()
    x = np.random.RandomState(0).normal(size=(70, 3)).astype(np.float32)

    def build():
        return keras.Sequential([keras.Input([3]), keras.layers.Dense(3)])

    result = tf_examples.train(build, data=(x, x), task=task, steps=60, learning_rate=0.1)
    assert result["metrics"]["loss"] < 0.05


@pytest.mark.slow
def test_python_accelerates_a_resnet():
    assert run_python("own-models", 2)["model"].output_shape == (None, 10)


def test_python_builds_a_fused_mlp():
    model = run_python("fused-mlp", 0)["model"]
    assert model(np.float32([[0.25, 0.5]])).shape == (1, 3)


def test_python_runs_a_detector():
    small = {"backbone": "resnet10", "width": 4, "top_level": 4, "pyramid_width": 8, "head_depth": 1}
    model = tf_examples.models.create_model("retinanet", input_shape=(32, 48, 3), num_classes=3, **small)
    found = run_python("detection", 0, model=model, images=np.zeros((2, 32, 48, 3), np.float32))["found"]
    assert found["boxes"].shape == (*found["scores"].shape, 4) == (*found["classes"].shape, 4)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_python_loads_pretrained_classifiers():
    downloaded("microsoft/resnet-50")
    downloaded("google/vit-base-patch16-224")
    assert run_python("vision", 0)["model"].input_shape == (None, 384, 384, 3)


def test_python_of_hello_world(capsys):
    exec(released_text("examples/hello_world.py"), {"__name__": "__main__"})
    assert float(re.search(r"accuracy (\S+) on 1 rank", capsys.readouterr().out)[1]) > 0.9


@pytest.mark.parametrize(
    ("owner", "names"),
    [
        (tf_examples, "train evaluate accelerate Task UsageError RunError Stopped"),
        (tf_examples.Task, "losses counts parts score metrics"),
        (tf_examples.models, "create_model ResNet50 Detector FusedMLP FieldNetwork"),
        (tf_examples.models, "HashGrid FrequencyEncoding SphericalHarmonics IdentityEncoding"),
    ],
    ids=["package", "task", "models", "encodings"],
)
def test_python_names(owner, names):
    for name in names.split():
        assert name in TEXT and callable(getattr(owner, name))


def shown_commands():
    commands = []
    for span in SPANS:
        match = re.search(r"(?:^| )tf-examples (?!COMMAND)(.+)", span)
        if match or re.match(r"(train|evaluate|doctor|launch|list|install|report) ", span):
            words = shlex.split(match[1] if match else span, comments=True)
            commands.append([word for word in words if word != "..."])
    return commands


COMMANDS = shown_commands()


def first_refusal(command):
    """An unknown flag at the end stops a command before it runs, and is blamed unless something earlier is wrong."""
    own_words = command[: command.index("--")] if "--" in command else command
    with pytest.raises(tf_examples.UsageError) as refusal:
        dispatch([*own_words, "--zzz_last"])
    return str(refusal.value)


def test_commands_parse():
    assert "--zzz_last" not in first_refusal(["train", "--zzz_first"])
    assert len(COMMANDS) > 60
    for command in COMMANDS:
        if command != ["mlpf"]:
            assert "--zzz_last" in first_refusal(command), command


def test_training_commands_name_valid_recipes():
    launched = [command[command.index("--") + 1 :] for command in COMMANDS if "--" in command]
    checked = 0
    for command in COMMANDS + launched:
        flags = dict(word[2:].split("=", 1) for word in command if re.match(r"--\w+=", word))
        if command[0] in ("train", "benchmark") and "model" in flags:
            assignments = [command[index + 1] for index, word in enumerate(command) if word == "--set"]
            resolve_recipe(flags["model"], flags.get("recipe"), flags.get("task"), assignments, flags.get("weights"))
            checked += 1
    assert checked > 40


def test_flags_in_the_text_belong_to_some_command():
    names = "train evaluate predict export prepare benchmark report list doctor install launch resnet"
    helps = [cases.command(name, "--help") for name in names.split()]
    helps += [cases.command("mlpf", name, "--help") for name in ("train", "evaluate", "plots", "infer", "find-lr")]
    scripts = [path.read_text() for path in (ROOT / "benchmarks").rglob("*.py")]
    flag = r"--[a-z][\w-]*"
    shown = set(re.findall(flag, " ".join(SPANS))) - {"--help"}
    assert len(shown) > 50
    assert shown - set(re.findall(flag, " ".join(helps + scripts))) == set()


def test_scripts_in_the_text_exist():
    scripts = set(re.findall(r"\b(?:benchmarks|launch|parameters)/[\w/-]+\.(?:py|sh|yaml)", TEXT))
    assert len(scripts) > 10
    assert [script for script in scripts if not (ROOT / script).exists()] == []


def test_models_tasks_and_recipes_are_still_listed():
    listed = {family["name"]: family for family in json.loads(cases.command("list", "--json"))["models"]}
    families = released_files("tf_examples/recipes/families", ".yaml")
    del families["custom"]
    for name, text in families.items():
        for kind, released in yaml.safe_load(text).items():
            assert WORDS.intersection(released) <= set(listed[name][kind]), name
        assert {name, *listed[name]["presets"]} <= set(tf_examples.models.list_models())


def test_the_recipe_file_is_valid():
    (text,) = blocks("yaml")
    Path("mine.yaml").write_text(text)
    resolve_recipe(None, "mine.yaml")


def dotted(tree, prefix=""):
    fields = {}
    for name, value in tree.items():
        if isinstance(value, dict) and value:
            fields.update(dotted(value, f"{prefix}{name}."))
        else:
            fields[prefix + name] = value
    return fields


def released_fields(case):
    """Every recipe field of a case with its value, from the `config.yaml` that the released code wrote."""
    with tarfile.open(history.ARCHIVES / f"{case.name}.tar.xz") as archive:
        config = yaml.safe_load(archive.extractfile("run/config.yaml"))
    for name in ("format_version", "family", "task", "run", "model"):
        del config[name]
    return dotted(config)


COMPONENT_WITH = {"schedule.decay_start": "cosine"}


def test_recipe_keys_can_be_set():
    checked = set()
    for case in cases.CASES:
        if case.inputs:
            shown = {}
            for key, value in released_fields(case).items():
                is_in_section = key.startswith("selection.")  # The manual shows `selection.*`.
                if key in WORDS or key.rpartition(".")[2] in WORDS or is_in_section:
                    shown[key] = value
            # A setting of one optimizer or schedule is tried under one that has it.
            special = {key: shown.pop(key) for key in list(shown) if key.endswith(tuple(COMPONENT_WITH))}
            resolve_recipe(case.model, "tiny", case.task, shown)
            for key, value in special.items():
                section, _, field = key.rpartition(".")
                name = COMPONENT_WITH[f"{section.rpartition('.')[2]}.{field}"]
                resolve_recipe(case.model, "tiny", case.task, {f"{section}.name": name, key: value})
            checked.update(special)
            checked.update(shown)
    sections = ("data.", "optimizer.", "schedule.", "loss.", "augment.", "distillation.")
    assert {word for word in WORDS if word.startswith(sections)} - checked == set()


@pytest.mark.parametrize(
    ("model", "task", "key", "values"),
    [
        ("resnet", None, "optimizer.name", "sgd adam adamw rmsprop lars lamb ftrl"),
        ("resnet", None, "optimizer.rate_scaling", "none linear sqrt"),
        ("resnet", None, "schedule.name", "constant step cosine polynomial exponential inverse_sqrt one_cycle"),
        ("resnet", None, "dtype", "fp32 bf16 fp16"),
        ("resnet", None, "data.crop", "none shift resized"),
        ("unet2d", None, "loss.kind", "ce dice dice+ce adaptive"),
        ("cyclegan", None, "translate_to", "a"),
        ("bert", "pretraining", "pairs", "next_sentence sentence_order"),
        ("t5", None, "metric", "f1"),
        ("wide_deep", None, "data.decimal", ". ,"),
    ],
)
def test_recipe_values_can_be_set(model, task, key, values):
    for value in values.split():
        resolve_recipe(model, "tiny", task, {key: value})


@pytest.mark.parametrize(
    ("model", "size", "argument", "value"),
    [
        ("bert", {"vocab_size": 64, "width": 12, "depth": 1, "heads": 3}, "start_local", True),
        ("unet_industrial", {"width": 4, "down": [8], "bottom": 8}, "local_contrast", 5),
        ("cyclegan", {"width": 4, "blocks": 1, "halvings": 1}, "shortcut", True),
    ],
    ids=["bert", "unet_industrial", "cyclegan"],
)
def test_model_keys_are_arguments_of_the_constructor(model, size, argument, value):
    assert f"model.{argument}" in WORDS
    assert tf_examples.models.create_model(model, **size, **{argument: value}).built


def test_a_field_network_is_built_from_a_json_file():
    network = {"otype": "FullyFusedMLP", "n_neurons": 16, "n_hidden_layers": 1}
    Path("config.json").write_text(json.dumps({"encoding": {"otype": "Identity"}, "network": network}))
    model = tf_examples.models.FieldNetwork(3, config="config.json")
    assert model(np.float32([[0.25, 0.5]])).shape == (1, 3)
    result = tf_examples.train("fused_mlp", data="synthetic", recipe="tiny", set=["model.config=config.json"])
    assert result["step"] == 5
