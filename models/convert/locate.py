"""From what a user calls some weights to a path on this machine."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

Source = str | os.PathLike[str]

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?")
_HUB_FILES = (
    *("config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt"),
    *("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"),
)
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


class WeightsError(ValueError):
    """The weights are missing, damaged, or belong to another architecture."""


def one_line(error: object, limit: int = 400) -> str:
    return " ".join(str(error).split())[:limit]


def locate(source: Source) -> Path:
    """A file or folder as it is; `owner/name` or `owner/name@revision` from the Hugging Face hub."""
    path = Path(source).expanduser()
    if os.path.exists(path):  # noqa: PTH110, because Path.exists raises on a name that is too long
        return path
    name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    # A mistyped path must not be sent to the hub.
    if not name or path.suffix in (".h5", ".keras", ".safetensors", *PICKLE_SUFFIXES):
        raise WeightsError(f"no weights at {path}")
    if os.path.isdir(path.parts[0]):  # noqa: PTH112
        raise WeightsError(f"no weights at {path}; the hub was not asked, because {path.parts[0]} is a folder here")
    return _download(name["repository"], name["revision"])


@functools.cache
def _download(repository: str, revision: str | None) -> Path:
    try:
        import huggingface_hub
    except ImportError as error:
        raise WeightsError(
            f"no weights at {repository}; to download them install the `hub` extra, in a checkout: pip install '.[hub]'"
        ) from error
    try:
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=list(_HUB_FILES)))
    except Exception as error:  # the errors of its HTTP client differ between versions
        raise WeightsError(
            f"{repository} is not a path, and the Hugging Face hub does not supply it: {one_line(error, 300)}"
        ) from error
