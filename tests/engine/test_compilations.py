"""XLA compiles a few modules, and none for a shape that it has seen."""

import json
import sys

import numpy as np
import pytest
from pictures import put
from support import ROOT, Job, sample

from tf_examples.config.families import public_families

MOST_MODULES = 16
# Deciding on a step, and the update.
MODULES_OF_ANY_SHAPE = 2
STEPS = 200

TEXT = {"data.max_length": 128}
# The data and the settings under each task's name in the registry.
REAL_DATA = {
    "image_classification": ("cifar10", {}),
    "detection": ("bccd", {}),
    "segmentation": ("magnetic-tile", {"data.threshold": 128}),
    "image_translation": ("horse2zebra", {}),
    "image_fitting": ("photo", {}),
    "text_classification": ("glue/MRPC", TEXT),
    "question_answering": ("squad/dev-v2.0.json", {"data.max_length": 384, "data.vocab_size": 2000}),
    "pretraining": ("wikitext-2/valid.txt", {**TEXT, "data.vocab_size": 500}),
    "language_modeling": ("wikitext-2/valid.txt", {"data.vocab_size": 500}),
    "text_to_text": ("multi30k", {**TEXT, "data.vocab_size": 500, "data.max_batch_tokens": 200, "max_new_tokens": 2}),
    "click_prediction": ("criteo", {}),
    "table_classification": ("adult", {}),
}
OTHER_DATA = {"unet3d": ("msd-hippocampus", {}), "mask_rcnn": ("coco", {})}


def count(**flags):
    """Train with two evaluations. The second would show any shape that is compiled twice."""
    flags["set"] = {**flags.get("set", {}), "eval_steps": flags["steps"] // 2}
    with Job([sys.executable, ROOT / "tests" / "compile_script.py", json.dumps({"recipe": "tiny", **flags})]) as job:
        job.wait(timeout=1800)
    found = job.result
    print(len(found["modules"]), "modules for", found["shapes"], "shapes")
    assert found["step"] == flags["steps"]
    assert MODULES_OF_ANY_SHAPE < len(found["modules"]) <= min(MOST_MODULES, found["shapes"] + MODULES_OF_ANY_SHAPE)
    return found


@pytest.mark.slow
def test_texts_of_many_lengths_compile_once_for_each_bucket():
    lengths = np.random.default_rng(0).integers(1, 120, 101)
    put("texts.csv", "\n".join(["text,label", *(f"{'a b ' * length},{length % 2}" for length in lengths)]).encode())
    settings = {"model.depth": 1, "length_buckets": 2, "data.separate_duplicates": False}
    found = count(model="bert", task="classification", data="texts.csv", steps=30, set=settings)
    assert found["shapes"] == 3


def family_cases():
    """Each family's first task, and each other task once."""
    seen = set()
    for family in public_families():
        for place, (task, module) in enumerate(family.tasks.items()):
            has_data = module in REAL_DATA or module == "particle_flow"
            if has_data and (place == 0 or module not in seen):
                seen.add(module)
                yield pytest.param(family.name, task, module, id=f"{family.name}-{task}")


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("family", "task", "module"), list(family_cases()))
def test_every_family_on_real_data(family, task, module):
    if module == "particle_flow":
        data = "simulated"
        settings = {"data.train_events": 150, "data.eval_events": 30, "physics_events": 0}
    else:
        name, settings = OTHER_DATA.get(family) or REAL_DATA[module]
        data = str(sample(name))
    count(model=family, task=task, data=data, steps=STEPS, set=settings)
