"""particleflow's YAML files, with changes, and a way to call its commands."""

import contextlib
import io
import json
from pathlib import Path

import yaml
from support import ROOT

from tf_examples.cli.main import dispatch
from tf_examples.config.trees import merge, nest

BENCHMARK = ROOT / "parameters/clic-test.yaml"
CLIC = ROOT / "parameters/clic.yaml"
SPEC = ROOT / "parameters/particleflow_spec.yaml"


def edited(changes, original=BENCHMARK, name="small.yaml"):
    tree = yaml.safe_load(Path(original).read_text())
    for key, value in changes.items():
        tree = merge(tree, nest(key, value))
    Path(name).write_text(yaml.safe_dump(tree, sort_keys=False))
    return name


def mlpf(line):
    """Run `tf-examples mlpf`, with the globs expanded as by a shell, and return its result."""
    words = []
    for word in line.split():
        words += sorted(map(str, Path().glob(word))) or [word] if "*" in word else [word]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        dispatch(["mlpf", *words])
    return json.loads(output.getvalue())


def other_values(value):
    """Values of the same kind, of which a setting that is read will notice at least one."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value * 2 + 1 if value > 0 else 7]
    if isinstance(value, list):
        return [[]]
    return ["other"]
