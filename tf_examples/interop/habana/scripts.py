"""The table of Habana's 21 TensorFlow models, keyed by the family that takes each one's place."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tf_examples.config.families import public_families
from tf_examples.errors import UsageError, suggest
from tf_examples.interop.habana import classifiers, detectors, language, resnet, segmenters, tables
from tf_examples.interop.habana.table import Script

SCRIPTS: dict[str, Script] = {
    "resnet": resnet.RESNET,
    "resnext": classifiers.RESNEXT,
    "densenet": classifiers.DENSENET,
    "vit": classifiers.VIT,
    "mobilenet_v2": classifiers.MOBILENET_V2,
    "ssd": detectors.SSD,
    "mask_rcnn": detectors.MASK_RCNN,
    "efficientdet": detectors.EFFICIENTDET,
    "retinanet": detectors.RETINANET,
    "unet2d": segmenters.UNET_2D,
    "unet3d": segmenters.UNET_3D,
    "unet_industrial": segmenters.UNET_INDUSTRIAL,
    "segnet": segmenters.SEGNET,
    "cyclegan": segmenters.CYCLEGAN,
    "bert": language.BERT,
    "distilbert": language.DISTILBERT,
    "albert": language.ALBERT,
    "transformer": language.TRANSFORMER,
    "t5": language.T5,
    "electra": language.ELECTRA,
    "wide_deep": tables.WIDE_DEEP,
}


def script_for(model: str) -> Script:
    """Return the entry of a family, or of one of its presets."""
    scripts = _scripts_by_model()
    if model not in scripts:
        raise UsageError(f"Habana has no TensorFlow script for {model}; {suggest(model, SCRIPTS)}")
    return scripts[model]


def advice_for_old_flag(name: str, arguments: Sequence[str]) -> str | None:
    """Return what takes the place of a flag of Habana's scripts, or None if `name` is not one.

    Scripts use some names in different senses, so that of the `--model` among `arguments` is asked first.
    """
    scripts = _scripts_by_model()
    values = [word.removeprefix("--model=") for word in arguments]
    own = [scripts[value] for value in values if value in scripts]
    for candidates in (own[:1], SCRIPTS.values()):
        flags = [old.flag for script in candidates for old in script.flags]
        advice = [flag.help for flag in flags if name in (flag.name, flag.short_name, f"no{flag.name}")]
        if advice:
            ((commonest, _),) = collections.Counter(advice).most_common(1)
            return f"that is a flag of Habana's scripts, which `tf-examples habana` takes. Here, {commonest}"
    return None


def _scripts_by_model() -> dict[str, Script]:
    scripts: dict[str, Script] = {}
    for family in public_families():
        if family.name in SCRIPTS:
            scripts |= dict.fromkeys((family.name, *family.presets), SCRIPTS[family.name])
    return scripts
