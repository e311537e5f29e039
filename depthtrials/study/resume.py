"""What may change when a study is resumed: it can grow, but stored results must stay true."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from depthtrials import losses
from depthtrials.common.errors import InputError, some_of
from depthtrials.study.parameters import SHARED
from depthtrials.study.plan import Plan
from depthtrials.study.settings import PLAIN, Settings
from depthtrials.study.tables import Study
from depthtrials.training.optimiser import OptimiserParameters
from depthtrials.training.settings import Condition

GROWING = ("search.trials", "search.seeds")


def with_plain_condition(settings: Settings, study: Study) -> Settings:
    """A study that named no condition keeps that comparison when it gains its first."""
    had_it = Settings.parse(study.settings).conditions.get(PLAIN) == Condition()
    if not had_it or PLAIN in settings.conditions:
        return settings
    values = settings.model_dump()
    return Settings.parse(values | {"conditions": {PLAIN: {}} | values["conditions"]})


def changed_settings(settings: Settings, study: Study) -> list[str]:
    before = _decisive(Settings.parse(study.settings), Plan.parse(study.plan))
    return list(_changes(before, _decisive(settings, settings.plan)))


def changed_content(fingerprints: dict[str, str], study: Study) -> list[str]:
    return [
        f"{key}: its files are not the ones that this study began with"
        for key, value in study.fingerprints.items()
        if fingerprints.get(key, value) != value
    ]


def refusal(changes: list[str], folder: Path) -> InputError:
    listing = some_of(changes, 10, "\n  ")
    return InputError(
        f"The study in {folder} was run with other settings:\n  {listing}\n"
        "Put them back, or start a new study with --out. "
        "Losses, conditions, seeds, trials and test sets can be added."
    )


def _decisive(settings: Settings, plan: Plan) -> dict[str, Any]:
    """The settings that stored results depend on, with defaults written out and without paths."""
    values = settings.model_dump(
        mode="json",
        include={"recipe", "metric", "data", "search", "model", "training", "conditions"},
    )
    data = values["data"]
    for source in [data["train"], data["validation"], *data["test"].values()]:
        source.pop("path", None)
    values["model"]["pretrained"] = bool(settings.model.pretrained)
    values["model"]["widths"] = list(settings.model.decoder_widths)
    spaces = plan.model_dump(mode="json")["spaces"]
    shared = {
        name: spaces[plan.baseline].get(name, field.default)
        for name, field in OptimiserParameters.model_fields.items()
    }
    own = {
        loss: {name: p.default for name, p in losses.create(loss).declared.items() if not p.search}
        | {name: choice for name, choice in space.items() if name not in SHARED}
        for loss, space in spaces.items()
    }
    return values | {"losses": dict.fromkeys(spaces, "listed"), "parameters": shared | own}


def _changes(before: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        may_grow = key in ("losses", "parameters", "conditions", "data.test")
        for name in before if may_grow else before | now:
            inner = f"{key}.{name}" if key else name
            if not may_grow or name in now:
                yield from _changes(before.get(name), now.get(name), inner)
            elif key != "parameters":  # a removed loss is named once
                yield f"{inner}: was removed"
    elif before != now and not (key in GROWING and now > before):
        yield f"{key}: was {_shown(before)}, is now {_shown(now)}"


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value)
