"""The settings that results depend on, and how two sets of them differ."""

import json
from collections.abc import Iterator
from typing import Any

from depthtrials.models import ModelSettings
from depthtrials.study.parameters import SHARED
from depthtrials.study.settings import Settings, data_tables
from depthtrials.training.optimiser import OptimiserParameters

ABSENT = object()


def decisive(settings: Settings) -> dict[str, Any]:
    """With defaults written out, and without paths: files count by their content."""
    values = settings.model_dump(
        mode="json",
        include={"recipe", "metric", "data", "search", "model", "training", "conditions"},
    )
    for source in data_tables(values):
        source.pop("path", None)
    if isinstance(settings.model, ModelSettings):
        values["model"]["pretrained"] = bool(settings.model.pretrained)
        values["model"]["widths"] = list(settings.model.decoder_widths)
    plan = settings.plan
    spaces = plan.model_dump(mode="json")["spaces"]
    shared = {
        name: spaces[plan.baseline].get(name, field.default)
        for name, field in OptimiserParameters.model_fields.items()
    }
    own = {
        loss: {name: p.default for name, p in settings.kinds[loss].declared.items() if not p.search}
        | {name: choice for name, choice in space.items() if name not in SHARED}
        for loss, space in spaces.items()
    }
    return values | {"losses": dict.fromkeys(spaces, "listed"), "parameters": shared | own}


def differences(
    before: Any, now: Any, keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from differences(before.get(name, ABSENT), now.get(name, ABSENT), (*keys, name))
    elif before != now:
        yield keys, before, now


def shown(value: Any) -> str:
    return "not set" if value is None or value is ABSENT else json.dumps(value)
