"""The base class of every group of recipe fields."""

from __future__ import annotations

import math
import typing
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
# No setting needs more, and products of larger numbers overflow.
LARGEST_NUMBER = 1e12


def _ascending(setting: Any) -> Any:
    if isinstance(setting, tuple) and not -math.inf < setting[0] < setting[1] < math.inf:
        raise ValueError("the value for black should be below the one for white")
    return setting


# The type of a recipe's `data.pixel_range`.
PixelRangeSetting = Annotated[Literal["auto", "high_byte"] | tuple[float, float], AfterValidator(_ascending)]


class Section(BaseModel):
    """A frozen group of recipe fields, which refuses a key that it does not declare.

    Example:
        >>> class FocalLoss(Section):
        ...     gamma: float = 2.0
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @field_validator("*", mode="after")
    @classmethod
    def _refuse_huge_numbers(cls, value: Any) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            if isinstance(item, int | float) and abs(item) > LARGEST_NUMBER:
                raise ValueError(f"it is over the limit of {LARGEST_NUMBER:.0e}")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_values_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        """Python counts True as 1, so `steps: true` would train one step."""
        if isinstance(value, bool) and not _admits_bool(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError(f"it cannot be {str(value).lower()}")
        return value


def _admits_bool(annotation: Any) -> bool:
    if annotation is bool or annotation is Any or isinstance(annotation, bool):
        return True
    return any(_admits_bool(argument) for argument in typing.get_args(annotation))
