"""tf-examples doctor"""

from __future__ import annotations

import dataclasses
import json

from tf_examples.cli.doctor.checks import run_checks
from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from
from tf_examples.config.options import Options
from tf_examples.errors import UsageError

_VERIFY_OPTIONS = ("device", "strategy", "num_devices", "dtype", "jit")


def define(flags: FlagValues) -> None:
    add_flag(flags, "json", bool, False, "Print one JSON object.")
    add_flag(
        flags, "verify", bool, False, "Train a few steps as the flags below say, and compare with one CPU process."
    )
    add_flag(flags, "np", int, 1, "The number of ranks to verify.", lower_bound=1)
    define_options(flags, leave_out=[f.name for f in dataclasses.fields(Options) if f.name not in _VERIFY_OPTIONS])


def run(flags: FlagValues, arguments: list[str]) -> int:
    """Exits with 1 when something that the chosen device needs is broken."""
    options = options_from(flags)
    if flags.verify:
        from tf_examples.cli.doctor.verify import verify

        outcome = verify(options, flags.np)
        print(json.dumps(outcome) if flags.json else outcome["summary"])
        return 0 if outcome["passed"] else 1
    for name in ("np", *_VERIFY_OPTIONS[1:]):
        if flags[name].present:
            raise UsageError(f"--{name} goes with --verify")
    findings = run_checks(options.device)
    if flags.json:
        print(json.dumps({"checks": [dataclasses.asdict(finding) for finding in findings]}))
    else:
        for finding in findings:
            print(f"{finding.status:<8}{finding.name:<12}{finding.detail}")
            if finding.fix:
                print(f"{'':<20}fix: {finding.fix}")
    return int(any(finding.status == "PROBLEM" for finding in findings))
