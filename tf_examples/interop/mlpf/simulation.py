"""mlpf simulate"""

from __future__ import annotations

from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.distributed.devices.base import import_tensorflow, quiet_start
from tf_examples.distributed.topology import allowed_cpus
from tf_examples.errors import UsageError


def simulate(flags: FlagValues) -> dict[str, Any]:
    if min(flags.ntrain, flags.ntest) < 1 or flags.seed < 0:
        raise UsageError("--ntrain and --ntest must be at least 1, and --seed at least 0")
    with quiet_start():
        import_tensorflow()
    from tf_examples.data import tfds
    from tf_examples.data.cache import cached_folder
    from tf_examples.tasks.particle_flow.events import simulate as simulation

    counts, name = {"train": flags.ntrain, "test": flags.ntest}, simulation.dataset_name(flags.process)
    parent = tfds.root_folder(flags.data_dir) / name
    if (parent / simulation.VERSION).exists():
        raise UsageError(f"{parent / simulation.VERSION} exists; remove it, or choose another --data_dir")
    how = (flags.process, counts, flags.seed, len(allowed_cpus()))
    folder = cached_folder(parent, simulation.VERSION, lambda scratch: simulation.simulate(scratch, *how))
    return {"dataset": name, "folder": str(folder), **counts}
