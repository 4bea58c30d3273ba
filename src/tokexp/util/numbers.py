"""Estimates as text."""

import math
from collections.abc import Mapping
from typing import Any


def number_text(value: float, form: str) -> str:
    return "" if math.isnan(value) else form.format(value)


def interval_text(row: Mapping[Any, Any], name: str, form: str) -> str:
    """A row's `name` with its `name_low` and `name_high`, as "12.0% (11.5% to 12.5%)", as far as known."""
    value, low, high = (number_text(row[name + end], form) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})" if low and row[f"{name}_low"] != row[f"{name}_high"] else value
