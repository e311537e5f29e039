"""What a report must say of how a study was run."""

import os
import platform
from importlib.metadata import version
from typing import Any

from depthtrials.models import OwnNetwork
from depthtrials.study import recipe
from depthtrials.study.datasets import DataSet
from depthtrials.study.decisive import decisive, differences, shown
from depthtrials.study.settings import Settings, data_tables
from depthtrials.training.hardware import Hardware


def description(settings: Settings, datasets: dict[str, DataSet]) -> dict[str, Any]:
    return {
        "data": {key: dataset.facts() for key, dataset in datasets.items()},
        "departures": _departures(settings),
        "code": {
            os.path.relpath(path, settings.code_path): text
            for code in settings.own_code
            for path, text in code.sources.items()
        },
        "decisive": decisive(settings),
    }


def environment(hardware: Hardware) -> dict[str, str]:
    packages = [f"{name} {version(name)}" for name in ("depthtrials", "torch", "timm", "optuna")]
    return {
        "hardware": str(hardware),
        "versions": ", ".join([*packages, f"Python {platform.python_version()}"]),
    }


def _departures(settings: Settings) -> list[str]:
    """Each setting that is not its recipe's. The data, losses and conditions are the question."""
    given = settings.model_dump(
        include={"name", "recipe", "losses", "code_path", "data", "conditions"}
    )
    for source in data_tables(given):
        for key in source.keys() - {"kind", "path", "unit", "count", "seed"}:
            del source[key]
    if isinstance(settings.model, OwnNetwork):
        given["model"] = settings.model
    usual = Settings.parse(recipe.defaults(settings.recipe) | given)
    defaults, chosen = (decisive(s) | {"margin": s.margin} for s in (usual, settings))
    return [
        f"{'.'.join(keys)} = {shown(value)} (default: {shown(default)})"
        for keys, default, value in differences(defaults, chosen)
    ]
