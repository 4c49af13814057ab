"""Lets Keras load a saved model of ours after a plain `import tf_examples`.

Keras knows our layers once `tf_examples.models` is imported, but that starts TensorFlow, which `import tf_examples`
must not do. So the models are imported as soon as the program imports Keras.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType


def import_models_with_keras() -> None:
    """Import `tf_examples.models` now if Keras is there, and otherwise right after Keras."""
    if "keras" in sys.modules:
        importlib.import_module("tf_examples.models")
    else:
        sys.meta_path.insert(0, _KerasFinder())


class _KerasFinder:
    """Finds Keras where Python would, and gives it the loader below."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "keras" else None
        if spec is None or spec.origin is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _KerasLoader(name, spec.origin)
        return spec


class _KerasLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        importlib.import_module("tf_examples.models")
