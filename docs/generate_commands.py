"""Writes the last section of examples/README.md: each family's commands. Run it with `make docs`."""

from __future__ import annotations

from pathlib import Path

from tf_examples.config.families import Family, public_families

INDEX = Path(__file__).resolve().parent.parent / "examples" / "README.md"
NOTICE = "<!-- docs/generate_commands.py writes the rest of this page. Change that file, and run `make docs`. -->"

# The data that a family is shown with, by its default task. Any other task gets a folder called `data`.
_DATA_BY_TASK = {
    "click_prediction": "criteo/train.txt",
    "detection": "coco",
    "image_classification": "imagenet",
    "image_fitting": "photo.png",
    "image_translation": "horse2zebra",
    "language_modeling": "corpus",
    "particle_flow": "clic_edm_ttbar_pf",
    "pretraining": "corpus",
    "text_classification": "glue/SST-2",
    "text_to_text": "squad",
}
_DATA_BY_FAMILY = {
    "bart": "cnn_dailymail",
    "cifar_cnn": "cifar10",
    "segnet": "CamVid",
    "transformer": "wmt --set data.source=en --set data.target=de",
    "unet2d": "isbi",
    "unet3d": "brats",
    "unet_industrial": "dagm/Class1",
}
# Checkpoints to start from, for the reference recipes that are not meant to start from random weights.
_WEIGHTS = {
    "albert": "albert/albert-base-v2",
    "bart": "facebook/bart-large",
    "bert": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "mask_rcnn": "microsoft/resnet-50",
    "retinanet": "microsoft/resnet-50",
    "ssd": "microsoft/resnet-34",
    "t5": "google-t5/t5-base",
    "vit": "google/vit-base-patch16-224",
}


def train_command(family: Family, cards: int) -> str:
    """Return the `train` command of a family's reference recipe, for a job of this many cards."""
    recipe = family.recipe("reference")
    task = family.registered_task(recipe["task"])
    data = _DATA_BY_FAMILY.get(family.name) or _DATA_BY_TASK.get(task, "data")
    words = ["train", f"--model={family.name}"]
    if family.name in _WEIGHTS:
        words.append(f"--weights={_WEIGHTS[family.name]}")
    words.append(f"--data_dir={data}")
    # A batch with fewer examples than there are cards would leave some of them idle.
    if recipe["batch_size"] < cards:
        words.append(f"--per_device_batch_size={recipe['batch_size']}")
    return " ".join(words)


def section(family: Family) -> str:
    """Return a family's heading, and its commands for one card, eight cards and two hosts."""
    lines = [
        f"### {family.name}",
        "",
        "```sh",
        f"tf-examples {train_command(family, cards=1)} --strategy=single",
        f"tf-examples launch --np=8 -- {train_command(family, cards=8)}",
        f"tf-examples launch --np=16 --hosts=a:8,b:8 -- {train_command(family, cards=16)}",
        "```",
    ]
    return "\n".join(lines)


def index_page() -> str:
    """Return the index, with all that follows the notice written afresh."""
    introduction, _, _ = INDEX.read_text(encoding="utf-8").partition(NOTICE)
    families = public_families()
    links = " ".join(f"[{family.name}](#{family.name})" for family in families)
    return introduction + "\n\n".join([NOTICE, links, *map(section, families)]) + "\n"


if __name__ == "__main__":
    INDEX.write_text(index_page(), encoding="utf-8")
