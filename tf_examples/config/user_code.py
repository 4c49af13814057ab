"""Imports the user's own code, which `--model`, `--task` and `--plugin` name.

Importing runs code, so only a flag or an argument leads here. A recipe file never does.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from tf_examples.errors import UsageError, suggest

_modules_by_file: dict[Path, ModuleType] = {}


def import_users_module(name: str, flag: str) -> ModuleType:
    """Import `file.py` or `package.module`, once. `flag` is how the user named it, for messages."""
    try:
        if name.endswith(".py"):
            return _import_file(Path(name).expanduser().resolve(), flag)
        _add_to_import_path(Path.cwd())
        if not all(part.isidentifier() for part in name.split(".")):
            raise UsageError(f"{flag}: {name} is neither a .py file nor the name of a module")
        return importlib.import_module(name)
    except ImportError as error:
        raise UsageError(f"{flag}: {error}") from error


def import_users_callable(path: str, flag: str) -> Callable[..., Any]:
    """Return the function or class that `file.py:name` or `package.module:name` names."""
    module_name, _, attribute = path.rpartition(":")
    module = import_users_module(module_name, f"{flag}={path}")
    callables = {name: value for name, value in vars(module).items() if callable(value)}
    if attribute not in callables:
        public_names = [name for name in callables if not name.startswith("_")]
        raise UsageError(f"{flag}={path}: {module_name} has no {attribute}; {suggest(attribute, public_names)}")
    return callables[attribute]


def _import_file(path: Path, flag: str) -> ModuleType:
    if path in _modules_by_file:
        return _modules_by_file[path]
    if not path.is_file():
        raise UsageError(f"{flag}: {path} does not exist")
    _add_to_import_path(path.parent)  # for the files beside it

    name = path.stem
    if name in sys.modules:
        imported_from = vars(sys.modules[name]).get("__file__")
        if imported_from and Path(imported_from).resolve() == path:
            return sys.modules[name]
        name = f"{name}_{len(_modules_by_file)}"  # another module has this file's name
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    _modules_by_file[path] = module
    return module


def _add_to_import_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
