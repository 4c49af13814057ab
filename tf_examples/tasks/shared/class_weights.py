"""The recipe field `class_weight`, which makes the examples of some classes count for more in the training loss.

As in Keras, an example's loss is multiplied by its class's weight, the sum is still divided by the number of examples,
and evaluation is not weighted. This module does not import TensorFlow, so a task's `config.py` can use it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator

from tf_examples.errors import UsageError, suggest

if TYPE_CHECKING:
    from tf_examples.tasks.definition import ClassCounts, TaskData


def _checked(value: Any) -> Any:
    """Give one message for both forms. Keys become text, since YAML and Python read the class `1` as a number."""
    if value in (None, "balanced"):
        return value
    if isinstance(value, Mapping) and all(isinstance(weight, int | float) and weight >= 0 for weight in value.values()):
        return {str(name): float(weight) for name, weight in value.items()}
    raise ValueError("it should be balanced, or weights of at least 0 such as {cat: 3, dog: 1}")


# The type of the field: `balanced`, or a weight for each class by its name or its index. Other classes have 1.
ClassWeight = Annotated[Literal["balanced"] | dict[str, float] | None, BeforeValidator(_checked)]


def class_weights(
    setting: ClassWeight, data: TaskData[Any], count_classes: Callable[[Any, Any], ClassCounts]
) -> list[float] | None:
    """Return the weight of each class, in the order of their indices.

    Args:
        setting: The recipe's `class_weight`. With `balanced`, every class has the same total weight in the training
            split, and the examples' mean weight is 1.
        data: The task's data.
        count_classes: The task's function of that name.

    Returns:
        The weights, or None if there is no setting or no training split.

    Example:
        >>> weights = class_weights(recipe.class_weight, data, count_classes)
        >>> per_example *= tf.gather(weights, labels)
    """
    if not setting or data.train is None:
        return None
    classes = count_classes(data, data.train)
    if not classes.names:
        raise UsageError("class_weight needs classes that can be counted, and this data has none; leave it out")
    if setting == "balanced":
        return balanced_weights(classes.counts)
    return named_weights(setting, classes.names)


def balanced_weights(counts: Sequence[int]) -> list[float]:
    """Return weights that are inversely proportional to `counts`. A class without examples has the weight 1."""
    mean_count = sum(counts) / max(1, sum(count > 0 for count in counts))
    return [mean_count / count if count else 1.0 for count in counts]


def named_weights(by_name: Mapping[str, float], class_names: Sequence[str]) -> list[float]:
    """Return a weight for each class. A key is a class's name or, unless some name is a number, its index."""
    indices = {name: index for index, name in enumerate(class_names)}
    if not any(name.isdecimal() for name in class_names):
        indices |= {str(index): index for index in range(len(class_names))}
    if list(class_names) == [str(index) for index in range(len(class_names))]:
        # `np.unique` gives the classes in the type of the labels.
        indices |= {str(float(index)): index for index in range(len(class_names))}
        indices |= {"False": 0, "True": 1} if len(class_names) == 2 else {}
    weights = [1.0] * len(class_names)
    for name, weight in by_name.items():
        if name not in indices:
            raise UsageError(f"class_weight: there is no class {name}; {suggest(name, class_names)}")
        weights[indices[name]] = weight
    if not any(weights):
        raise UsageError("class_weight: every class has the weight 0, so nothing would be learned")
    return weights
