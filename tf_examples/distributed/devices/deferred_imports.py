"""Puts off the large optional packages that TensorFlow and Keras import as they start, until something uses them.

They serve for audio files, plots, notebooks, sparse matrices and scikit-learn's wrappers, and take a third of the time.
Only the modules that are listed here get a stand-in. To all other code the packages are as usual.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# Under each module, the package that it imports and does not use at once.
_UNUSED_AT_FIRST = {
    "tensorflow.python.keras.engine.training_arrays_v1": "scipy",
    "tensorflow.python.keras.engine.training_v1": "scipy",
    "keras.src.utils.audio_dataset_utils": "scipy",
    "keras.src.visualization.plot_bounding_box_gallery": "matplotlib",
    "keras.src.visualization.plot_image_gallery": "matplotlib",
    "keras.src.saving.file_editor": "IPython",
}
# The classes in this one derive from scikit-learn's, so it is put off whole.
_WRAPPERS = ("keras", ("wrappers",))
_IMPORTERS_OF_WRAPPERS = ("keras", "keras._tf_keras.keras")


class _StandIn:
    """Takes the place of a module or a function, which it imports when it is first used."""

    def __init__(self, dotted_name: str, deferred_names: Sequence[str] = ()) -> None:
        self._dotted_name = dotted_name
        for name in deferred_names:
            setattr(self, name, _StandIn(f"{dotted_name}.{name}"))

    def __getattr__(self, name: str) -> Any:
        # Tools that look through a module's variables ask for such names.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(pkgutil.resolve_name(self._dotted_name), name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return pkgutil.resolve_name(self._dotted_name)(*arguments, **keywords)


@contextlib.contextmanager
def optional_imports_deferred() -> Iterator[None]:
    """Returns a context in which to import TensorFlow and Keras for the first time."""
    plain_import = builtins.__import__

    def deferring_import(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        importer = (globals or {}).get("__name__", "")
        package, *submodules = name.split(".")
        if importer in _IMPORTERS_OF_WRAPPERS and (name, fromlist) == _WRAPPERS:
            return _StandIn(*_WRAPPERS)
        if _UNUSED_AT_FIRST.get(importer) == package and importlib.util.find_spec(package):
            # `import a.b as c` is given `a`, and takes `b` from it.
            return _StandIn(name, fromlist) if fromlist else _StandIn(package, submodules)
        return plain_import(name, globals, locals, fromlist or (), level)

    builtins.__import__ = deferring_import
    try:
        yield
    finally:
        builtins.__import__ = plain_import
