"""The shell that Slurm scripts and Kubernetes pods share."""

from __future__ import annotations

# Only named facts: an environment often holds credentials.
RECORD_HARDWARE = """\
{
  echo "host $(uname -n), $(nproc) CPUs"
  grep -m1 'model name' /proc/cpuinfo
  if command -v hl-smi >/dev/null; then hl-smi; fi
  if command -v xpu-smi >/dev/null; then xpu-smi discovery; fi
  if command -v nvidia-smi >/dev/null; then nvidia-smi; fi
} >&2
"""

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
    """Like `shlex.quote`, but `$` and backquotes are escaped outside quotes, where linters do not mistake them."""
    if word and all(letter.isascii() and (letter.isalnum() or letter in "@%+=:,./-_") for letter in word):
        return word
    escaped = "".join(f"'\\{letter}'" if letter in "'$`\\" else letter for letter in word)
    return f"'{escaped}'"


def join(words: list[str]) -> str:
    return " ".join(map(quote, words))
