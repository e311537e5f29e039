"""What may change when a study is resumed: it can grow, but stored results must stay true."""

from pathlib import Path
from typing import Any

from depthtrials.common.errors import InputError, some_of
from depthtrials.study import recipe
from depthtrials.study.decisive import ABSENT, decisive, differences, shown
from depthtrials.study.settings import PLAIN, Settings
from depthtrials.study.tables import Study
from depthtrials.training.settings import Condition

GROWING_NUMBERS = [("search", "trials"), ("search", "seeds")]
GROWING_TABLES = [("losses",), ("parameters",), ("conditions",), ("data", "test")]
# Release 0.1 stored no defaults. These are the ones that have changed since.
DEFAULTS_OF_0_1 = {"fast": {"model": {"decoder": "head"}}}


def first_defaults(study: Study) -> dict[str, Any]:
    """Its recipe's defaults when the study began. It keeps them, so that its runs stay alike."""
    name = study.settings["recipe"]
    defaults = recipe.defaults(name)
    for key, table in DEFAULTS_OF_0_1.get(name, {}).items():
        defaults[key] |= table
    return study.description.get("defaults", defaults)


def with_plain_condition(settings: Settings, study: Study) -> Settings:
    """A study that named no condition keeps that comparison when it gains its first."""
    had_it = study.settings["conditions"].get(PLAIN) == Condition().model_dump()
    if not had_it or PLAIN in settings.conditions:
        return settings
    values = settings.model_dump()
    return Settings.parse(values | {"conditions": {PLAIN: {}} | values["conditions"]})


def changed_settings(settings: Settings, study: Study) -> list[str]:
    # The stored settings are not parsed, which would run any code that they name.
    stored = study.description["decisive"]
    changes = []
    for keys, before, now in differences(stored, decisive(settings)):
        if keys[:-1] in GROWING_TABLES and ABSENT in (before, now):
            if now is ABSENT and keys[0] != "parameters":  # a removed loss is named once
                changes.append(f"{'.'.join(keys)}: was removed")
        elif not (keys in GROWING_NUMBERS and now > before):
            changes.append(f"{'.'.join(keys)}: was {shown(before)}, is now {shown(now)}")
    return changes


def changed_content(fingerprints: dict[str, str], study: Study) -> list[str]:
    files, code = "its files are not the ones that this study began with", "its code was edited"
    return [
        f"{key}: {code if key.startswith('code ') else files}"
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
