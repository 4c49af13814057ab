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

# Defines `run COMMAND...`, which turns a signal to stop into a request to save, and waits for it.
RUN_STOPPABLY = """\
# mpirun and srun pass SIGUSR1 on and wait, while the ranks save and exit with 143. SIGTERM would not give them time.
stopping=0
run() {
  "$@" &
  local child=$! status=0
  trap 'stopping=1; kill -USR1 "$child"' TERM INT USR1
  while kill -0 "$child" 2>/dev/null; do wait "$child"; done
  wait "$child" || status=$?
  if ((stopping && status)); then status=143; fi
  return "$status"
}
"""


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
