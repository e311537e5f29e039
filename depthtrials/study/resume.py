"""What may change when a study is resumed: it can grow, but stored results must stay true."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from depthtrials.common.errors import InputError, some_of
from depthtrials.study.parameters import SHARED
from depthtrials.study.plan import Plan
from depthtrials.study.settings import PLAIN, Settings
from depthtrials.study.tables import Study
from depthtrials.training.settings import Condition

GROWING = ("search.trials", "search.seeds")


def resumed(settings: Settings, study: Study, folder: Path) -> Settings:
    """The settings to go on with. Refuses those that would change a stored result."""
    stored = Settings.parse(study.settings)
    # A study that named no condition keeps that comparison when it gains its first.
    if stored.conditions.get(PLAIN) == Condition() and PLAIN not in settings.conditions:
        conditions = {PLAIN: {}} | settings.model_dump()["conditions"]
        settings = Settings.parse(settings.model_dump() | {"conditions": conditions})
    before, now = _decisive(stored, Plan.parse(study.plan)), _decisive(settings, settings.plan)
    _refuse(list(_changes(before, now)), folder)
    return settings


def require_same_content(fingerprints: dict[str, str], study: Study, folder: Path) -> None:
    changes = [
        f"{key}: its files are not the ones that this study began with"
        for key, value in study.fingerprints.items()
        if fingerprints[key] != value
    ]
    _refuse(changes, folder)


def _decisive(settings: Settings, plan: Plan) -> dict[str, Any]:
    """The settings that stored results depend on. Files count by content, not by path."""
    values = settings.model_dump(
        mode="json",
        include={"recipe", "metric", "data", "search", "model", "training", "conditions"},
    )
    data = values["data"]
    for source in [data["train"], data["validation"], *data["test"].values()]:
        source.pop("path", None)
    values["model"]["pretrained"] = bool(settings.model.pretrained)
    spaces = plan.model_dump(mode="json")["spaces"]
    shared = {name: spaces[plan.baseline].get(name) for name in SHARED}
    own = {
        loss: {name: choice for name, choice in space.items() if name not in SHARED}
        for loss, space in spaces.items()
    }
    return values | {"losses": dict.fromkeys(spaces, "listed"), "parameters": shared | own}


def _changes(before: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        may_grow = key in ("losses", "parameters", "conditions", "data.test")
        for name in before if may_grow else before | now:
            inner = f"{key}.{name}" if key else name
            if may_grow and name not in now:
                if key != "parameters":
                    yield f"{inner}: was removed"
            else:
                yield from _changes(before.get(name), now.get(name), inner)
    elif before != now and not (key in GROWING and now > before):
        yield f"{key}: was {_shown(before)}, is now {_shown(now)}"


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value)


def _refuse(changes: list[str], folder: Path) -> None:
    if changes:
        listing = some_of(changes, 10, "\n  ")
        raise InputError(
            f"The study in {folder} was run with other settings:\n  {listing}\n"
            "Put them back, or start a new study with --out. "
            "Losses, conditions, seeds, trials and test sets can be added."
        )
