"""Check that no reader's time or memory grows faster than its data.

    python benchmarks/reader_growth.py [MODULE ...]

Each case of benchmarks/readers/ is read with a cold cache, at its usual size and at ten times that. The exit status
is 1 if either measure grows faster than the data. Time is CPU time, which other programs disturb little. Memory is
the peak of what Python and NumPy allocate, so the buffers of TensorFlow and Arrow are not in it.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import pkgutil
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import readers
from readers import Case

GROWTH = 10
# Leaves room for noise and for sorting. A quadratic reader grows a hundredfold.
ALLOWED_GROWTH = 1.5 * GROWTH
# Smaller readings are mostly noise, and count as this much.
LEAST_SECONDS = 0.02
LEAST_MEGABYTES = 0.25


@dataclass(frozen=True)
class Cost:
    """What one reading took."""

    seconds: float
    megabytes: float


def read_cold(case: Case, folder: Path) -> float:
    """Read the folder with an empty cache, and return the CPU time in seconds."""
    with tempfile.TemporaryDirectory() as cache_dir, contextlib.redirect_stdout(io.StringIO()):
        start = time.process_time()
        case.read(folder, Path(cache_dir))
        return time.process_time() - start


def measure(case: Case, size: int) -> Cost:
    """Write data of one size, and measure reading it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        case.write(folder, size)
        if size == case.usual_size:
            # The first reading pays for the imports.
            read_cold(case, folder)
        seconds = read_cold(case, folder)
        # Tracing is slow, so memory has a reading of its own.
        tracemalloc.start()
        read_cold(case, folder)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return Cost(seconds, peak_bytes / 1e6)


def grows_with_data(case: Case) -> bool:
    """Measure one case, print its line of the report, and return whether it passed."""
    usual = measure(case, case.usual_size)
    large = measure(case, GROWTH * case.usual_size)
    time_growth = large.seconds / max(usual.seconds, LEAST_SECONDS)
    memory_growth = large.megabytes / max(usual.megabytes, LEAST_MEGABYTES)
    passed = max(time_growth, memory_growth) <= ALLOWED_GROWTH
    print(
        f"{case.name:<40} {case.usual_size:>8,} -> {GROWTH * case.usual_size:>9,}"
        f" {usual.seconds:7.2f} -> {large.seconds:6.2f} s"
        f" {usual.megabytes:7.1f} -> {large.megabytes:6.1f} MB"
        f"  {'ok' if passed else 'GROWS FASTER THAN ITS DATA'}",
        flush=True,
    )
    return passed


def main() -> int:
    """Run the cases of the modules that the command line names, or of all."""
    known = [module.name for module in pkgutil.iter_modules(readers.__path__)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of: {', '.join(known)}")
    results = []
    for name in parser.parse_args().modules or known:
        if name not in known:
            parser.error(f"benchmarks/readers/ has no module {name}")
        for case in importlib.import_module(f"readers.{name}").CASES:
            results.append(grows_with_data(case))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
