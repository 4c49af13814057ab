"""From what a user calls some weights to a path on this machine."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

from .known_checkpoints import checkpoint_hint

Source = str | os.PathLike[str]

PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_WEIGHTS_SUFFIXES = (".h5", ".keras", ".safetensors", *PICKLE_SUFFIXES)

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?")
# Only these are downloaded from a repository.
_HUB_FILES = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_Pooling/config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
)


class WeightsError(ValueError):
    """The weights are missing, damaged, or belong to another architecture."""


def one_line(error: object, limit: int = 400) -> str:
    """Return another library's message on one line of at most `limit` characters."""
    return " ".join(str(error).split())[:limit]


def locate(source: Source, model: str | None = None) -> Path:
    """Find a checkpoint, and download it if need be.

    Args:
        source: A file or folder, or `owner/name` or `owner/name@revision` on the Hugging Face hub.
        model: The family or the preset that is being built. An error then suggests its checkpoints.

    Returns:
        The file or folder on this machine.

    Example:
        >>> (locate("microsoft/resnet-50") / "config.json").is_file()
        True
    """
    path = Path(source).expanduser()
    if os.path.exists(path):  # noqa: PTH110, because Path.exists raises on a name that is too long
        return path
    if isinstance(source, str) and "/" not in source and path.suffix not in _WEIGHTS_SUFFIXES:
        raise WeightsError(f"no weights at {path}; {checkpoint_hint(source, model)}")
    # A mistyped path must not be sent to the hub.
    hub_name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if not hub_name or path.suffix in _WEIGHTS_SUFFIXES:
        raise WeightsError(f"no weights at {path}")
    owner = path.parts[0]
    if os.path.isdir(owner):  # noqa: PTH112
        raise WeightsError(f"no weights at {path}; the hub was not asked, because {owner} is a folder here")
    return _download(hub_name["repository"], hub_name["revision"])


@functools.cache
def _download(repository: str, revision: str | None) -> Path:
    try:
        import huggingface_hub
    except ImportError as error:
        raise WeightsError(
            f"no weights at {repository}; to download them install the `hub` extra, in a checkout: pip install '.[hub]'"
        ) from error
    try:
        folder = huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=list(_HUB_FILES))
    except Exception as error:  # the errors of its HTTP client differ between versions
        raise WeightsError(
            f"{repository} is not a path, and the Hugging Face hub does not supply it: {one_line(error, 300)}"
        ) from error
    return Path(folder)
