"""Rules of the source tree, and installing it elsewhere."""

import ast
import collections
import importlib.util
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, run

from tf_examples.config.families import public_families

PACKAGE = ROOT / "tf_examples"
BASICS = {"errors", "console", "files", "runs", "trials", "registry", "private_apis", "precision"}
ENGINE = {"tasks", "data", "models", "config", "kernels", "distributed", "optimizers", "callbacks", "loggers"}
MAY_IMPORT = {
    "models": set(),
    "config": {"optimizers"},
    "optimizers": {"config"},
    "data": {"config"},
    "tasks": {"data", "models", "config"},
    "kernels": {"models", "distributed"},
    "report": {"config"},
    "distributed": set(),
    "horovod": {"optimizers", "distributed"},
    "callbacks": {"config", "loggers"},
    "loggers": {"config", "callbacks"},
    "engine": {*ENGINE, "train_result"},
    "inference": {*ENGINE, "engine"},
}


def imports_of(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path.name, f"{base}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_go_one_way(layer):
    allowed = MAY_IMPORT[layer] | {layer, "__version__"} | (BASICS if layer != "models" else set())
    banned = r"(absl|torch|transformers|keras_hub|pickle|tensorflow\.keras)\b"
    found = list(imports_of(layer))
    assert found
    for file, name in found:
        assert not name.startswith("tf_examples.") or name.split(".")[1] in allowed, f"{file} imports {name}"
        assert not re.match(banned, name) and not (layer == "models" and name.startswith("tensorflow")), file


@pytest.mark.parametrize("layer", sorted(MAY_IMPORT.keys() - {"config"}))
def test_flags_stay_out_of_the_engine_and_all_below_it(layer):
    assert [file for file, name in imports_of(layer) if name.startswith("tf_examples.config.options")] == []


def test_no_two_saved_classes_share_a_name():
    """Keras keeps only the one that was registered last, so a stored model would load as another's layer."""
    sources = [path.read_text() for path in (*(ROOT / "models").rglob("*.py"), *PACKAGE.rglob("*.py"))]
    names = collections.Counter(re.findall(r"^@serializable\n(?:class|def) (\w+)", "\n".join(sources), re.M))
    assert len(names) > 30
    assert [name for name, count in names.items() if count > 1] == []


def test_the_engine_names_no_model():
    names = "|".join(name for family in public_families() for name in (family.name, *family.presets))
    for path in (PACKAGE / "engine").rglob("*.py"):
        assert not re.search(rf"\b({names})\b", path.read_text(), re.IGNORECASE), path


def succeed(*command):
    job = run(command, env={"PYTHONPATH": ""})
    assert job.wait() == 0, job.stderr
    return job


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_wheel_and_a_git_url_install_the_same_files_and_run_the_demo_command():
    """In a new environment with the base dependencies alone."""
    leftovers = shutil.ignore_patterns(".*", "runs", "build", "__pycache__", "*.egg-info")
    source = Path(shutil.copytree(ROOT, "source", symlinks=True, ignore=leftovers)).absolute()
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    succeed(*git, "init"), succeed(*git, "add", "."), succeed(*git, "commit", "-m", "All")
    succeed("uv", "build", "--wheel", "--out-dir=dist", source)
    succeed("uv", "venv", "--python", sys.executable, "env")
    install = ["uv", "pip", "install", "--python=env/bin/python"]
    succeed(*install, *Path("dist").glob("*.whl"))
    succeed(*install, "--no-deps", "--target=from-git", f"git+{source.as_uri()}")
    shutil.rmtree(source)

    (installed,) = Path("env").glob("lib/*/site-packages/tf_examples")
    wheel, url = (
        {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        for root in (installed, Path("from-git/tf_examples"))
    )
    assert wheel == url and not (installed.parent / "models").exists()
    assert {path.relative_to(PACKAGE) for path in PACKAGE.glob("kernels/csrc/*")} <= wheel.keys()
    demo = ["launch", "--np=2", "--", "train", "--model=resnet", "--recipe=demo", "--model_dir=run"]
    result = succeed("env/bin/tf-examples", *demo).result
    assert result["world_size"] == 2 and result["metrics"]["accuracy"] >= 0.95
    script = "import keras, tf_examples.models; print(keras.saving.load_model('run/model.keras').output_shape)"
    assert succeed("env/bin/python", "-c", script).stdout == "(None, 10)\n"
