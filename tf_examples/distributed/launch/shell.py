"""The pieces of bash that Slurm scripts and Kubernetes pods share, and the quoting of words."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Logs only what is named here, and never the environment, which often holds credentials.
RECORD_HARDWARE = """\
{
  echo "host $(uname -n), $(nproc) CPUs"
  grep -m1 'model name' /proc/cpuinfo
  if command -v hl-smi >/dev/null; then hl-smi; fi
  if command -v xpu-smi >/dev/null; then xpu-smi discovery; fi
  if command -v nvidia-smi >/dev/null; then nvidia-smi; fi
} >&2
"""


def setup(lines: Iterable[str]) -> str:
    """Returns bash that runs the user's set-up lines in this shell, and ends the job at the first that fails."""
    script = ""
    for number, line in enumerate(lines, 1):
        # Status 2, because a restart would fail in the same way.
        script += f'{{\n{line}\n}} || {{ echo "error: set-up line {number} failed" >&2; exit 2; }}\n'
    if script:
        script += "set +eu  # a sourced script may have left these on, and the job would then end without saving\n"
    return script


def quote(word: str) -> str:
    """Like `shlex.quote`, but `$` and backquotes are escaped outside the quotes, where linters do not mistake them."""
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    # Each special character closes the quotes, follows a backslash, and opens them again.
    escaped = re.sub(r"['$`\\]", r"'\\\g<0>'", word)
    return f"'{escaped}'"


def join(words: Iterable[str]) -> str:
    """Returns a command line that bash splits into exactly these words."""
    return " ".join(quote(word) for word in words)
