"""The `optimizer` and `schedule` sections of a recipe, whose fields depend on their `name`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tf_examples.config.recipe import DEFAULT_OPTIMIZER, DEFAULT_SCHEDULE
from tf_examples.config.trees import Tree
from tf_examples.registry import OPTIMIZERS, SCHEDULES, Registry


@dataclass(frozen=True)
class ComponentSection:
    """One such section of a recipe that has not been checked yet.

    Attributes:
        path: Its dotted key, such as `optimizer` or `parts.wide.schedule`.
        values: The section itself, inside the recipe's tree.
        name: The component that it chooses.
        registry: Where that component is registered.
    """

    path: str
    values: Tree
    name: str
    registry: Registry

    def foreign_keys(self) -> list[str]:
        """Return the keys that are settings of other components only, such as `momentum` under Adam."""
        if self.name not in self.registry:
            return []
        own_fields = self.registry[self.name].settings.model_fields
        return [key for key in self.values if key not in own_fields and self.owners_of(key)]

    def owners_of(self, key: str) -> list[str]:
        """Return the names of the components that have the setting `key`."""
        return [name for name in self.registry if key in self.registry[name].settings.model_fields]

    def default_of(self, key: str) -> Any:
        """Return the default of `key` in the first component that has it."""
        settings = self.registry[self.owners_of(key)[0]].settings
        return settings.model_fields[key].get_default(call_default_factory=True)


def component_sections(tree: Tree) -> Iterator[ComponentSection]:
    """Yield the optimizer and the schedule of the whole model, and those of each part."""
    holders = {"": tree}
    if isinstance(tree.get("parts"), dict):
        holders |= {f"parts.{name}.": part for name, part in tree["parts"].items() if isinstance(part, dict)}
    kinds = [("optimizer", OPTIMIZERS, DEFAULT_OPTIMIZER), ("schedule", SCHEDULES, DEFAULT_SCHEDULE)]
    for prefix, holder in holders.items():
        for key, registry, default in kinds:
            values = holder.get(key)
            if isinstance(values, dict):
                yield ComponentSection(prefix + key, values, str(values.get("name", default)), registry)
