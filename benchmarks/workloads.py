"""The training runs that the speed tables time, as flags of `train`. Each model has its full `reference` size."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

from turns import SYNTHETIC_IMAGES

from tf_examples.config.families import public_families

Case = dict[str, Any]

BERT = "google-bert/bert-base-uncased"
BERT_LENGTH = 128
GPT2 = "openai-community/gpt2"
GPT2_LENGTH = 512
# Batch size, and the settings under which ours does the same work as the peers.
SAME_WORK: dict[str, tuple[int, Case]] = {
    "resnet50": (16, SYNTHETIC_IMAGES),
    "mobilenet_v2": (32, {**SYNTHETIC_IMAGES, "optimizer.name": "sgd", "ema_decay": 0}),
    "vit_b16": (8, {**SYNTHETIC_IMAGES, "data.image_size": 224, "model.dropout": 0}),
    "bert_base": (8, {"data.max_length": BERT_LENGTH, "data.pad_to": BERT_LENGTH, "data.tokenizer": BERT}),
    "unet2d": (1, {}),
    "gpt2_small": (2, {"data.max_length": GPT2_LENGTH, "data.tokenizer": GPT2}),
}
# BERT on real sentences, which are batched by length.
SENTENCES = "bert_sst2"
# The other families take one example a step, except these.
_BATCH_SIZES = dict.fromkeys(("albert", "densenet", "distilbert", "mlpf", "roberta", "t5"), 8)
_BATCH_SIZES |= {"cifar_cnn": 16, "fused_mlp": 262144, "resnext": 4, "ssd": 4, "transformer": 32, "wide_deep": 1024}
_BATCH_SIZES |= {"efficientnet": 8, "googlenet": 8, SENTENCES: 32}
_WORDS = ("the", "of", "and", "river", "stone", "light", "runs", "over", "small", "green", "house", "winter")


def every_model() -> list[str]:
    """One for each family, and BERT on real sentences."""
    others = [family.name for family in public_families() if not SAME_WORK.keys() & set(family.presets)]
    return [*SAME_WORK, SENTENCES, *others]


def case_of(model: str, samples: Path, scratch: Path) -> Case:
    """The data is synthetic, except that the sentences and the detectors read `samples`. Texts go into `scratch`."""
    case: Case = {"model": model, "batch_size": _BATCH_SIZES.get(model, 1), "accumulation_steps": 1}
    if model in SAME_WORK:
        case["batch_size"], case["set"] = SAME_WORK[model]
    if model in ("bert_base", "gpt2_small"):
        return case | {"data_dir": str(_write_long_texts(scratch / model, is_labelled=model == "bert_base"))}
    if model == SENTENCES:
        return case | {"model": "bert_base", "data_dir": str(samples / "glue/SST-2"), "set": {"data.tokenizer": BERT}}
    detects = any(family.name == model and "detection" in family.tasks for family in public_families())
    return case | ({"data_dir": str(samples / "coco")} if detects else {"dataset": "synthetic"})


def _write_long_texts(folder: Path, is_labelled: bool) -> Path:
    """They fill every row, so that no contender gains by skipping padding."""
    folder.mkdir(exist_ok=True)
    words = random.Random(0)
    for split in ("train", "validation"):
        if is_labelled:
            rows = [f"{' '.join(words.choices(_WORDS, k=2 * BERT_LENGTH))}\t{number % 2}" for number in range(64)]
            (folder / f"{split}.tsv").write_text("\n".join(["text\tlabel", *rows]))
        else:
            (folder / f"{split}.txt").write_text(" ".join(words.choices(_WORDS, k=64 * GPT2_LENGTH)))
    return folder
