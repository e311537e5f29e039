"""The study file's `[parameters]` table, resolved into a search space per loss."""

from collections.abc import Sequence
from typing import Any

from depthtrials import losses
from depthtrials.common.errors import InputError, under, unknown
from depthtrials.common.spaces import Choice, Range, Space, Value, extremes
from depthtrials.training.optimiser import OptimiserParameters

SHARED = list(OptimiserParameters.model_fields)


def spaces(table: dict[str, Any], names: Sequence[str]) -> dict[str, Space]:
    shared: Space = {}
    own: dict[str, Space] = {name: {} for name in names}
    for key, given in table.items():
        if key in SHARED:
            with under(f"parameters.{key}"):
                shared[key] = _choice(given)
            with under("parameters"):
                for value in extremes(shared[key]):
                    OptimiserParameters.parse({key: value})
            continue
        with under(f"parameters.{key}"):
            if key in losses.names() and key not in names:
                raise InputError(f'"{key}" is not in losses. Add it there, or remove this.')
            if key not in names:
                raise unknown("key", key, [*SHARED, *names])
            if not isinstance(given, dict):
                raise InputError(f"Name the parameter, as in {key}.NAME = {given!r}.")
        for name, value in given.items():
            with under(f"parameters.{key}.{name}"):
                own[key][name] = _choice(value)
    resolved = {}
    for name in names:
        with under(f"parameters.{name}"):
            resolved[name] = shared | losses.search_space(name, own[name])
    return resolved


def _choice(given: Any) -> Choice:
    if isinstance(given, dict):
        return Range.parse(given)
    if not isinstance(given, list):
        return _value(given)
    values = list(dict.fromkeys(map(_value, given)))
    if not values:
        raise InputError("The list of choices is empty. Give at least one.")
    return values if len(values) > 1 else values[0]


def _value(given: Any) -> Value:
    if isinstance(given, bool) or not isinstance(given, int | float | str):
        raise InputError(f"Give a value, a list of values or {{ low, high }}, not {given!r}.")
    if not isinstance(given, str):
        return float(given)
    if any(character.isdigit() for character in given):
        raise InputError(f'"{given}" is text. Write the number without quotes.')
    return given
