"""What a Hugging Face checkpoint says about the classes that it was fine-tuned on."""

from __future__ import annotations

from typing import NamedTuple

from tf_examples.config.recipe import Recipe
from tf_examples.models.convert.locate import WeightsError, locate
from tf_examples.models.convert.tensors import read_settings


class CheckpointHead(NamedTuple):
    """The name of each of a head's outputs, if the checkpoint has any, and its `problem_type`, if it states one."""

    class_names: list[str]
    problem_type: str | None = None


def checkpoint_head(recipe: Recipe) -> CheckpointHead:
    """Describe the head in `--weights`. A tagger's tags are no classes of texts, and the reverse."""
    config = read_settings(locate(recipe.model.weights)) if recipe.model.weights else {}
    is_tagger = "ForTokenClassification" in str(config.get("architectures"))
    if is_tagger != (recipe.task == "token_classification"):
        return CheckpointHead([])
    by_index = config.get("id2label") or {}
    count = len(by_index) if isinstance(by_index, dict) and by_index else config.get("num_labels") or 0
    if not isinstance(by_index, dict) or not isinstance(count, int):
        raise WeightsError(f"the config.json of {recipe.model.weights} has a damaged id2label or num_labels")
    names = [str(by_index.get(str(index), index)) for index in range(count)]
    return CheckpointHead(names, config.get("problem_type"))
