"""mlpf simulate"""

from __future__ import annotations

from typing import Any

from ...cluster.topology import allowed_cpus
from ...devices.base import import_tensorflow, quiet_start
from ...errors import UsageError
from ..flags import FlagValues


def simulate(flags: FlagValues) -> dict[str, Any]:
    if min(flags.ntrain, flags.ntest) < 1 or flags.seed < 0:
        raise UsageError("--ntrain and --ntest must be at least 1, and --seed at least 0")
    with quiet_start():
        import_tensorflow()
    from ...data import tfds
    from ...data.cache import cached_folder
    from ...data.events import simulate as simulation

    counts, name = {"train": flags.ntrain, "test": flags.ntest}, simulation.dataset_name(flags.process)
    parent = tfds.root_folder(flags.data_dir) / name
    if (parent / simulation.VERSION).exists():
        raise UsageError(f"{parent / simulation.VERSION} exists; remove it, or choose another --data_dir")
    how = (flags.process, counts, flags.seed, len(allowed_cpus()))
    folder = cached_folder(parent, simulation.VERSION, lambda scratch: simulation.simulate(scratch, *how))
    return {"dataset": name, "folder": str(folder), **counts}
