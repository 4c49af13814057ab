"""tf-examples doctor"""

from __future__ import annotations

import dataclasses
import json

from tf_examples.cli.doctor.checks import Finding, run_checks
from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from
from tf_examples.config.options import Options
from tf_examples.errors import UsageError

# The flags of `train` that say how the job under `--verify` runs. Only `--device` also applies without it.
_TRAINING_FLAGS = ("device", "strategy", "num_devices", "dtype", "jit")
_STATUS_WIDTH = 8
_NAME_WIDTH = 12


def define(flags: FlagValues) -> None:
    """Adds this command's flags."""
    add_flag(flags, "json", bool, False, "Print one JSON object.")
    add_flag(
        flags, "verify", bool, False, "Train a few steps as the flags below say, and compare with one CPU process."
    )
    add_flag(flags, "np", int, 1, "The number of ranks to verify.", lower_bound=1)
    other_flags = [field.name for field in dataclasses.fields(Options) if field.name not in _TRAINING_FLAGS]
    define_options(flags, leave_out=other_flags)


def run(flags: FlagValues, arguments: list[str]) -> int:
    """Prints the findings, or the outcome of `--verify`. Returns 1 if something that the device needs is broken."""
    options = options_from(flags)
    if flags.verify:
        # Imported here, so that the plain checks also run where NumPy is broken.
        from tf_examples.cli.doctor.verify import verify

        outcome = verify(options, flags.np)
        print(json.dumps(outcome) if flags.json else outcome["summary"])
        return 0 if outcome["passed"] else 1

    for name in ("np", *_TRAINING_FLAGS):
        if name != "device" and flags[name].present:
            raise UsageError(f"--{name} goes with --verify")
    findings = run_checks(options.device)
    if flags.json:
        print(json.dumps({"checks": [dataclasses.asdict(finding) for finding in findings]}))
    else:
        _print_table(findings)
    return 1 if any(finding.status == "PROBLEM" for finding in findings) else 0


def _print_table(findings: list[Finding]) -> None:
    for finding in findings:
        print(finding.status.ljust(_STATUS_WIDTH) + finding.name.ljust(_NAME_WIDTH) + finding.detail)
        if finding.fix:
            print(" " * (_STATUS_WIDTH + _NAME_WIDTH) + f"fix: {finding.fix}")
