"""What `tf_examples.train` returns."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import keras


class TrainResult(dict[str, Any]):
    """The object that the `train` command prints, as a dictionary that `json.dumps` takes, and the trained model.

    Its keys are `metrics`, `examples`, `step`, `world_size`, `device`, `strategy`, `dtype` and `examples_per_second`.

    Attributes:
        model: The `keras.Model`, with the weights that were scored and saved.
        history: A list for each logged name, with a value for each epoch of this call, like `History.history` in
            Keras. The `val_` lists have a value for each epoch that ended on an evaluation.
        model_dir: The run folder. It is None after a dry run.

    Example:
        >>> result = tf_examples.train("resnet", data="digits", recipe="demo")
        >>> result["metrics"]["accuracy"], result.history["loss"][-1], result.model.count_params()
    """

    def __init__(
        self, values: Mapping[str, Any], model: keras.Model, history: dict[str, list[float]], model_dir: Path | None
    ) -> None:
        super().__init__(values)
        self.model = model
        self.history = history
        self.model_dir = model_dir
