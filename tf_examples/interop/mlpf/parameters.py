"""Reads particleflow's YAML files, which it keeps in a folder called `parameters`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.config.trees import parse_yaml
from tf_examples.errors import UsageError
from tf_examples.files import read_text

# An experiment's folder keeps a copy of the YAML file under this name.
COPY_IN_EXPERIMENT = "particleflow.yaml"
# With `--customize=pipeline_test`, this many events are evaluated.
PIPELINE_TEST_EVENTS = 10

_REQUIRED: Any = object()


class Parameters:
    """A YAML file, or one section of it, whose errors name the file and the full key.

    Use `Parameters.read` to make one.

    Attributes:
        path: The file.
        text: All that it holds.
        is_pipeline_test: Whether `--customize=pipeline_test` asks for a short check in place of the real job.
    """

    def __init__(self, path: Path, text: str, tree: dict[str, Any], is_pipeline_test: bool, prefix: str = "") -> None:
        self.path = path
        self.text = text
        self.is_pipeline_test = is_pipeline_test
        self._tree = tree
        self._prefix = prefix

    @classmethod
    def read(cls, path: str | Path | None, customize: str | None = None) -> Parameters:
        """Read the file of `--config`, with the value of `--customize`."""
        if not path:
            raise UsageError("--config is missing; parameters/clic-test.yaml is an example")
        text = read_text(Path(path))
        tree = parse_yaml(text, str(path))
        if not isinstance(tree, dict):
            raise UsageError(f"{path} should hold `key: value` lines")
        if customize not in (None, "pipeline_test"):
            raise UsageError(f"--customize={customize}: the only preset is pipeline_test")
        return cls(Path(path), text, tree, is_pipeline_test=customize is not None)

    def section(self, key: str) -> Parameters:
        """Return a view whose keys start below the dotted `key`."""
        return Parameters(self.path, self.text, self._tree, self.is_pipeline_test, f"{self._prefix}{key}.")

    def get(self, key: str, default: Any = _REQUIRED, *, kind: type | None = None) -> Any:
        """Return the value of a dotted key.

        Args:
            key: Such as `setup.lr`.
            default: What to return if the key is absent, empty or `none`. Without it, that is an error.
            kind: A type to convert the value to. YAML reads `1e-5` as text, for example.
        """
        full_key = self._prefix + key
        value: Any = self._tree
        for part in full_key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value is None or value == "none":
            if default is _REQUIRED:
                raise UsageError(f"{self.path} lacks {full_key}")
            return default
        try:
            return kind(value) if kind else value
        except (TypeError, ValueError):
            raise UsageError(f"{self.path}: {full_key} cannot be {value!r}") from None

    def one_of(self, key: str, supported: Sequence[Any], default: Any = _REQUIRED) -> Any:
        """Return the value of a key, and refuse the file unless it is one of `supported`."""
        value = self.get(key, default)
        if value not in supported:
            choices = ", ".join(str(choice) for choice in supported)
            raise UsageError(f"{self.path}: {self._prefix}{key} is {value}; supported are {choices}")
        return value

    def translate(self, key: str, meanings: Mapping[Any, Any], default: Any = _REQUIRED) -> Any:
        """Return what the value of a key is called here. `default` is in the file's own words."""
        return meanings[self.one_of(key, list(meanings), default)]
