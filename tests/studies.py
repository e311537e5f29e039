"""A study small enough to train in every test, and the command as users call it."""

import json
import os
import subprocess
import sys

TINY = {
    "recipe": "fast",
    "losses": ["l2", "l1"],
    "data.train": {"kind": "rooms", "count": 8, "seed": 1},
    "data.validation": {"kind": "rooms", "count": 4, "seed": 2},
    "data.test.rooms": {"kind": "rooms", "count": 4, "seed": 3},
    "search.trials": 2,
    "search.seeds": 2,
    "model.encoder": "test_resnet",
    "model.pretrained": False,
    "model.widths": [8, 8, 8],
    "training.epochs": 2,
    "training.batch_size": 4,
    "training.size": [48, 64],
}
PAPER = {"recipe": "paper", "model.encoder": "test_efficientnet", "model.widths": [8] * 5}
EDGES = {"recipe": "edges", "model.widths": [32, 4], "extra_metrics": []}


def toml(value):
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items())
            + "}"
        )
    return json.dumps(value, default=str)


def study_file(folder, changes=None):
    """`changes` has dotted keys; None removes one."""
    values = {key: value for key, value in (TINY | (changes or {})).items() if value is not None}
    path = folder / "study.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in values.items()))
    return path


def command(*arguments):
    return [sys.executable, "-m", "depthtrials", *map(str, arguments)]


def cli(*arguments, **environment):
    environment = os.environ | {"COLUMNS": "100"} | environment
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, env=environment, timeout=600
    )
