"""What an export says of itself: export.json, the same inside each file, and a page on how to run them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.files import write_text
from tf_examples.tasks.predictor import Guide, Serving

DESCRIPTION_FILE = "export.json"
# The key of the description among an ONNX file's metadata.
ONNX_KEY = "description"
# TensorFlow keeps this folder of a SavedModel for files that the graph does not read.
SAVED_MODEL_EXTRAS = "assets.extra"

_PAGE_MARK = "<!-- Written by `tf-examples export`, which replaces this page at the next export. -->"
_MOST_NAMES_SHOWN = 100

_ONNX_SCRIPT = f"""
import json
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
description = json.loads(session.get_modelmeta().custom_metadata_map["{ONNX_KEY}"])

{{prepare}}

feeds = dict(zip([each.name for each in session.get_inputs()], inputs))
outputs = dict(zip(description["outputs"], session.run(None, feeds)))

{{show}}
"""
_SAVED_MODEL_SCRIPT = f"""
import json
import tensorflow as tf

model = tf.saved_model.load("saved_model")
with open("saved_model/{SAVED_MODEL_EXTRAS}/{DESCRIPTION_FILE}") as file:
    description = json.load(file)

{{prepare}}

outputs = tf.nest.map_structure(np.asarray, model.serve(*inputs))

{{show}}
"""
_SCRIPTS = {"onnx": ("ONNX Runtime", _ONNX_SCRIPT), "saved_model": ("TensorFlow", _SAVED_MODEL_SCRIPT)}
_SHOW_EVERYTHING = """
for name, values in outputs.items():
    print(name, values)
"""


def describe_function(serving: Serving, guide: Guide, outputs: Arrays) -> dict[str, Any]:
    """Return, as JSON values, what an exported function takes and gives. `outputs` are those of its example."""
    inputs = []
    for spec in serving.signature:
        meaning = guide.meanings.get(spec.name, "")
        inputs.append({"name": spec.name, "dtype": spec.dtype.name, "shape": spec.shape.as_list(), "meaning": meaning})
    details = {}
    for name, values in outputs.items():
        details[name] = {"dtype": tf.as_dtype(values.dtype).name, "meaning": guide.meanings.get(name, "")}
    return {
        "inputs": inputs,
        "outputs": list(outputs),
        "output_details": details,
        "class_names": list(guide.class_names),
        "preprocessing": dict(guide.preprocessing),
    }


def write_page(
    folder: Path, description: Mapping[str, Any], serving: Serving, guide: Guide, formats: Sequence[str]
) -> None:
    """Write README.md, with a script for each of `formats`. Beside someone else's README.md it is export.md."""
    sections = [
        "# An exported model",
        _PAGE_MARK,
        f"It runs without tf-examples. `{DESCRIPTION_FILE}` describes it, and each model file holds that description "
        "too. The scripts below read it as `description`, and run in this folder.",
        "## Inputs",
        _table(_input_rows(description, serving.onnx_names)),
        "## Outputs",
        _table(_output_rows(description)),
    ]
    if guide.class_names:
        sections += ["## Classes", _class_list(guide.class_names)]
    for name in formats:
        library, template = _SCRIPTS[name]
        script = template.format(
            prepare=(guide.prepare or _placeholder_inputs(serving)).strip(),
            show=(guide.show or _SHOW_EVERYTHING).strip(),
        )
        sections += [f"## Run it with {library}", f"```python\n{_with_imports_on_top(script)}\n```"]

    for path in (folder / "README.md", folder / "export.md"):
        if not path.exists() or _PAGE_MARK.encode() in path.read_bytes():
            write_text(path, "\n\n".join(sections) + "\n")
            return


def _input_rows(description: Mapping[str, Any], onnx_names: Mapping[str, str]) -> list[list[str]]:
    rows = []
    for each in description["inputs"]:
        name = f"`{each['name']}`"
        if each["name"] in onnx_names:
            name += f" (in ONNX, `{onnx_names[each['name']]}`)"
        shape = ", ".join("any" if length is None else str(length) for length in each["shape"])
        rows.append([name, f"{each['dtype']} [{shape}]", each["meaning"]])
    return rows


def _output_rows(description: Mapping[str, Any]) -> list[list[str]]:
    return [[f"`{name}`", each["dtype"], each["meaning"]] for name, each in description["output_details"].items()]


def _table(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(["| Name | Type | Meaning |", "|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows)])


def _class_list(names: Sequence[str]) -> str:
    """On one line of JSON in a code block, no name can end the block or be taken for markup."""
    listed = json.dumps(list(names[:_MOST_NAMES_SHOWN]), ensure_ascii=False)
    listed = listed.encode(errors="backslashreplace").decode()  # a folder's name may not be Unicode
    opening = f'`description["class_names"]` has these {len(names):,}, counted from 0'
    if len(names) > _MOST_NAMES_SHOWN:
        opening += f", of which the first {_MOST_NAMES_SHOWN} are shown"
    return f"{opening}:\n\n```json\n{listed}\n```"


def _placeholder_inputs(serving: Serving) -> str:
    lines = ["inputs = [  # put your own arrays here"]
    for spec, value in zip(serving.signature, serving.example, strict=True):
        shape = list(np.shape(value))
        if spec.dtype == tf.string:
            lines.append(f'    np.full({shape}, "a text", object),')
        else:
            lines.append(f'    np.ones({shape}, "{spec.dtype.name}"),')
    return "\n".join([*lines, "]"])


def _with_imports_on_top(script: str) -> str:
    lines = ["import numpy as np", *script.splitlines()]
    imports = {line for line in lines if line.startswith(("import ", "from "))}
    body = "\n".join(line for line in lines if line not in imports)
    ordered = sorted(imports, key=lambda line: (line.startswith("from "), line))
    return "\n".join(ordered) + "\n\n" + body.strip()
