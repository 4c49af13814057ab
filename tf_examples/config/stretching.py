"""Makes a named recipe's schedule follow the length of the run, by restating its times as shares of the run.

A run's `config.yaml` holds those shares, so a run that is resumed with a raised length is stretched again. The times
that a user sets are left as they are.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_examples.config.components import ComponentSection, component_sections
from tf_examples.config.trees import Tree
from tf_examples.optimizers.schedules import TIME_FIELDS
from tf_examples.registry import SCHEDULES


def stretch_schedules(tree: Tree, named: Tree, user_values: Mapping[str, Any]) -> None:
    """Edit the schedule of each part.

    Args:
        tree: The whole recipe, not yet checked.
        named: The named recipe that it starts from, whose length the times were written for.
        user_values: What the user set, under dotted keys.
    """
    unit = "steps" if named.get("steps") else "epochs"
    if not named.get(unit):
        return
    for section in component_sections(tree):
        if section.registry is SCHEDULES:
            users_fields = {name for name in section.values if f"{section.path}.{name}" in user_values}
            if f"warmup_{unit}" not in users_fields:
                _stretch_warmup(section.values, unit, named[unit])
            _stretch_times(section, users_fields, unit, named[unit], tree.get(unit))


def _stretch_warmup(schedule: Tree, unit: str, named_length: float) -> None:
    warmup = schedule.get(f"warmup_{unit}")
    if warmup is not None:
        schedule |= {f"warmup_{unit}": None, "warmup_fraction": warmup / named_length}


def _stretch_times(
    section: ComponentSection, users_fields: set[str], unit: str, named_length: float, run_length: Any
) -> None:
    schedule = section.values
    inherited = [name for name in TIME_FIELDS if schedule.get(name) and name not in users_fields]
    if not inherited or "unit" in users_fields or schedule.get("unit", "epochs") != unit:
        return
    if not users_fields & set(TIME_FIELDS):
        schedule["unit"] = "fraction"
        run_length = 1
    # The user's own times share the unit, so beside them the recipe's stay in it.
    if isinstance(run_length, int | float):
        for name in inherited:
            schedule[name] = _scaled(schedule[name], named_length, run_length)


def _scaled(times: Any, old_length: float, new_length: float) -> Any:
    if isinstance(times, list):
        return [time * new_length / old_length for time in times]
    return times * new_length / old_length
