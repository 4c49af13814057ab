"""The steps' graphs, against the vendors' own wheels: which ops have a kernel on each card, and which get rounded."""

import json
import re
import sys
from pathlib import Path

import pytest
from distributed.stacks import built_stack, habanas_library, in_stack
from distributed.step_graphs import every_kind_of_step
from support import ROOT, mpirun, needs_horovod, needs_mpirun, run, shares_fixtures

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

HERE = Path(__file__).parent
# These join graphs and branches, and the runtime takes care of them on any device.
PLUMBING = {"Merge", "PartitionedCall", "Placeholder", "StatefulPartitionedCall", "Switch"}


def kernels_of(device, folder):
    file = folder / f"{device}.json"
    python = [sys.executable] if device == "GPU" else in_stack(built_stack(device.lower()), "python")
    job = run([*python, HERE / "kernel_registry.py", device, file])
    assert job.wait() == 0, job.stderr
    return json.loads(file.read_text())


def without_kernel(ops, kernels):
    """The names of the ops for whose dtypes there is no kernel, so that TensorFlow places them on the host."""

    def fits(kernel, dtypes):
        return all(dtypes[name] in allowed for name, allowed in kernel.items() if name in dtypes)

    missing = {op for op, dtypes in ops if not any(fits(kernel, dict(dtypes)) for kernel in kernels.get(op, ()))}
    return missing - PLUMBING


def listed_as_on_the_host(device):
    """The ops that the manual's table names for this device."""
    section = (ROOT / "docs/devices.md").read_text().split("### Ops that run on the host")[1].split("\n#")[0]
    return {op for row in re.findall(rf"^\| {device} \|([^|]*)", section, re.M) for op in re.findall(r"`(\w+)`", row)}


def gaudi_reports(command, cases, folder, env=None):
    job = run([*command, HERE / "gaudi_steps.py", habanas_library(), folder / "steps.json", *cases], env, cwd=folder)
    assert job.wait() == 0, job.stderr
    return json.loads((folder / "steps.json").read_text())


def test_habanas_library_loads_and_has_a_kernel_for_each_op_of_a_step_that_rounds_no_update(tmp_path):
    (report,) = gaudi_reports(in_stack(built_stack("hpu"), "python"), ["resnet:classification"], tmp_path).values()
    assert report["protected"] and not report["rounded"]
    kernels = kernels_of("HPU", tmp_path)
    assert without_kernel(report["ops"], kernels) <= listed_as_on_the_host("HPU")
    float64 = [["T", 2]]
    assert without_kernel([["Conv2D", float64], ["Svd", []]], kernels) == {"Conv2D", "Svd"}


@needs_mpirun
@needs_horovod
def test_on_two_gaudis_train_fit_and_horovod_scripts_sum_on_the_card_and_in_float32(tmp_path):
    gentle_polling = {"HOROVOD_CYCLE_TIME": "5", "OMPI_MCA_mpi_yield_when_idle": "1"}
    reports = gaudi_reports([*mpirun(2), sys.executable], [], tmp_path, gentle_polling)
    assert reports.keys() == {"train", "fit", "horovod"}
    for name, report in reports.items():
        collectives = {op for op, _ in report["ops"] if op.startswith("Horovod")}
        assert {"HorovodAllreduce"} <= collectives <= {"HorovodAllreduce", "HorovodAllgather"}, name
        assert report["protected"] and not report["rounded"], name
        assert report["spread"] == 0, name


@pytest.fixture(scope="module")
def every_step(tmp_path_factory):
    """Traced by TensorFlow 2.15 and Keras 3.12, as on a Gaudi or an XPU. A few at a time, to stay within the limit."""
    cases = [f"{family}:{task}" for family, task in every_kind_of_step()]
    python = in_stack(built_stack("hpu"), "python")
    reports = {}
    for start in range(0, len(cases), 9):
        reports |= gaudi_reports(python, cases[start : start + 9], tmp_path_factory.mktemp("steps"))
    return reports


@shares_fixtures("every_step")
@pytest.mark.parametrize("device", ["GPU", "XPU", "HPU"])
def test_each_op_of_each_family_has_a_kernel_or_is_listed_as_running_on_the_host(device, every_step, tmp_path):
    kernels = kernels_of(device, tmp_path)
    on_the_host = {case: without_kernel(report["ops"], kernels) for case, report in every_step.items()}
    assert set().union(*on_the_host.values()) == listed_as_on_the_host(device), on_the_host


@shares_fixtures("every_step")
def test_habanas_pass_rounds_no_familys_sums_statistics_or_updates(every_step):
    assert all(report["protected"] for report in every_step.values())
    rounded = {case: report["rounded"] for case, report in every_step.items() if report["rounded"]}
    # CycleGAN's pool stores the generators' pictures, which are in bfloat16 anyway.
    assert all(re.search("rescaling|^Less|^Tensordot", name) for name in rounded.pop("cyclegan:translation"))
    assert rounded == {}
