"""Using a trained model: on values in memory, on files, and as an exported graph."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.data.text.tokenizer_files import Marks


@dataclass(frozen=True)
class Serving:
    """What `export` writes: a function from raw inputs to named outputs, with the preprocessing inside.

    Attributes:
        function: Takes one tensor for each spec of `signature`.
        signature: One named spec for each argument.
        example: Arguments on which the exported file is checked against `function`.
        onnx_names: Other names for the inputs in ONNX, which allows more characters than TensorFlow does.
    """

    function: Callable[..., Mapping[str, tf.Tensor]]
    signature: Sequence[tf.TensorSpec]
    example: Sequence[np.ndarray]
    onnx_names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TextHead:
    """What `export --format=transformers` needs to know of a language model, besides its weights.

    Attributes:
        task: The `task` that the model's constructor was given.
        tokenizer: The run's tokenizer.
        max_length: The number of tokens that a text is cut to.
        marks: Which special tokens are put around a text.
        class_names: The names of the outputs, if they have any.
        config: Further keys of `config.json`.
        generation: The keys of `generation_config.json`, for a model that generates.
    """

    task: str
    tokenizer: Tokenizer
    max_length: int
    marks: Marks = field(default_factory=Marks)
    class_names: Sequence[str] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    generation: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Guide:
    """What an export tells someone who runs it without this package.

    Users' text, such as a class name or a column's name, belongs in `class_names` and `preprocessing` alone. The
    scripts read it from there, through the dictionary `description`. They may use NumPy as `np`.

    Attributes:
        meanings: For each input and output, by name, its axes and what its values are.
        class_names: The name of each class, by index.
        preprocessing: JSON values that are needed to make the inputs, such as the ids of the special tokens.
        prepare: Python that sets `inputs`, a list of arrays in the order of the signature.
        show: Python that presents `outputs`, a dictionary of arrays.
    """

    meanings: Mapping[str, str] = field(default_factory=dict)
    class_names: Sequence[str] = ()
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    prepare: str = ""
    show: str = ""


class Predictor(abc.ABC):
    """A trained model with its preprocessing. `tf_examples.load` returns one.

    Attributes:
        model: The `keras.Model`, with its weights loaded.
    """

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    @abc.abstractmethod
    def predict(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the model on a list of inputs.

        Args:
            inputs: Paths, arrays, texts or rows, as suits the task.

        Returns:
            One item for each input, which holds what the `predict` command writes for it.

        Example:
            >>> predictor = tf_examples.load("run")
            >>> predictor.predict(["cat.jpg"])[0]["label"]
            'cat'
        """

    @abc.abstractmethod
    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Do the work of the `predict` command.

        Args:
            paths: Files and folders.
            output: The folder to write into. It exists.

        Returns:
            `examples`, the number of inputs, and `files`, the paths written.
        """

    @abc.abstractmethod
    def serving(self) -> Serving:
        """Return the function that the `export` command writes."""

    def text_head(self) -> TextHead | None:
        """Describe the model for `export --format=transformers`. Only the tasks of language models do."""
        return None

    def guide(self) -> Guide:
        """Return what the export says about the inputs and the outputs of `serving`."""
        return Guide()
