"""Recipes, which are files of defaults, and the study files that start from them."""

import json
import tomllib
from pathlib import Path
from string import Template
from typing import Any

from depthtrials.common.errors import InputError, unknown

HERE = Path(__file__).parent
DEMO = HERE / "demo.toml"


def defaults(recipe: object) -> dict[str, Any]:
    files = {path.stem: path for path in sorted((HERE / "recipes").glob("*.toml"))}
    if not isinstance(recipe, str) or recipe not in files:
        raise unknown("recipe", recipe, files)
    return tomllib.loads(files[recipe].read_text(encoding="utf-8"))


def write_template(recipe: str, path: Path) -> None:
    values = defaults(recipe)
    shown = {"recipe": recipe, "losses": values["losses"]} | values["model"] | values["training"]
    template = Template((HERE / "template.toml").read_text(encoding="utf-8"))
    text = template.substitute({key: json.dumps(value) for key, value in shown.items()})
    if path.exists():
        raise InputError(f"{path} already exists. Name another file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error}). Name another file.") from None
