"""Small programs for launchers to start, and checks of what the launchers write and open."""

import contextlib
import ipaddress
import json
import re
import sys
from pathlib import Path

import psutil
from support import run

AWKWARD = ["a b", 'it\'s "so"', "$(touch ran)", "`touch ran`", "$HOME", "$$", "", ":", "--mca", "\\n\n*", "1e-3", "é"]
AWKWARD += ["--map-by", "--bind-to", "socket", "--rank-by", "--prtemca"]
VALUE = "x $(touch ran) 'y'"
REPORT = """
import json, os, sys
from tf_examples.distributed.world import discover
facts = [sys.argv[1:], os.environ.get("NOTE"), sorted(os.sched_getaffinity(0)), os.environ["OMP_NUM_THREADS"]]
json.dump(facts, open(f"rank{discover().rank}.json", "w"))
"""
# Stops as the engine does, though slowly.
PATIENT = """
import os, pathlib, signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: (time.sleep(3), pathlib.Path("saved").touch(), sys.exit(143)))
pathlib.Path("ready").touch()
time.sleep(600)
"""


def reporting(ranks=2):
    Path("report.py").write_text(REPORT)
    return [f"--np={ranks}", f"--env=NOTE={VALUE}", "--", "report.py", *AWKWARD]


def reports(job):
    assert job.wait() == 0, job.stderr
    found = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2)]
    assert [facts[:2] for facts in found] == [[AWKWARD, VALUE]] * 2 and not Path("ran").exists()
    return found


def shellcheck(script):
    Path("checked.sh").write_text(script)
    job = run(["shellcheck", "--shell=bash", "checked.sh"])
    assert job.wait() == 0, job.stdout


def expanded(text):
    """As the kubelet does it. Here every $(NAME) has a value, so any that is left unescaped shows."""
    return re.sub(r"\$\$|\$\([^)]*\)", lambda match: "$" if match[0] == "$$" else "EXPANDED", text)


def listening(processes):
    """The (address, port) of each TCP socket on which one of the processes listens, in whichever namespace."""
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            owned = {str(descriptor.readlink()) for descriptor in Path(f"/proc/{process.pid}/fd").iterdir()}
            for table in Path(f"/proc/{process.pid}/net").glob("tcp*"):
                rows = [line.split() for line in table.read_text().splitlines()[1:]]
                found |= {parse_address(row[1]) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in owned}
    return found


def parse_address(text):
    """The kernel writes an address as 32-bit words in the machine's byte order."""
    address, port = text.split(":")
    words = [int(address[start : start + 8], 16) for start in range(0, len(address), 8)]
    return ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words)), int(port, 16)


def watch(job, until, *, with_launcher=True):
    """Every socket that the job's processes listen on, from their start until the file `until` exists."""
    seen = set()

    def look():
        is_last_look = Path(until).exists()
        # Asked anew, since a quick job may have started everything after the last look.
        descendants = job.process.children(recursive=True) if job.process.poll() is None else []
        seen.update(listening([job.process, *descendants] if with_launcher else descendants))
        return is_last_look

    job.wait_until(look)
    return seen


def exposed(sockets):
    return [(address, port) for address, port in sockets if not address.is_loopback]
