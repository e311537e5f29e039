"""Recipes, which are files of defaults, and the study files that start from them."""

import json
import os
import tomllib
from pathlib import Path
from string import Template
from typing import Any

from depthtrials.common.errors import InputError, unknown
from depthtrials.data.units import in_metres

HERE = Path(__file__).parent
DEMO = HERE / "demo.toml"


def defaults(recipe: object) -> dict[str, Any]:
    files = {path.stem: path for path in sorted((HERE / "recipes").glob("*.toml"))}
    if not isinstance(recipe, str) or recipe not in files:
        raise unknown("recipe", recipe, files)
    return tomllib.loads(files[recipe].read_text(encoding="utf-8"))


def write_template(
    recipe: str, path: Path, frames: Path | None = None, unit: str | None = None
) -> None:
    """On the public data sets, or on the user's own `frames`."""
    values = defaults(recipe)
    if (frames is None) != (unit is None):
        raise InputError("Give --frames and --unit together: no file tells its depth's unit.")
    shown = {"recipe": recipe, "losses": values["losses"]} | values["model"] | values["training"]
    starts = ["public", recipe]  # a recipe may add the rest of its paper's study
    if frames:
        if not frames.exists():
            raise InputError(f"{frames} does not exist. Correct the path.")
        in_metres(unit)
        where = (
            frames
            if frames.is_absolute()
            else os.path.relpath(frames.resolve(), path.resolve().parent)
        )
        starts, shown = ["own"], shown | {"path": str(where), "unit": unit}
    files = [HERE / "starts" / f"{name}.toml" for name in starts]
    data = "".join(file.read_text(encoding="utf-8") for file in files if file.exists())
    template = (HERE / "template.toml").read_text(encoding="utf-8").replace("$data", data)
    literals = {key: json.dumps(value, ensure_ascii=False) for key, value in shown.items()}
    text = Template(template).substitute(literals)
    if path.exists():
        raise InputError(f"{path} already exists. Name another file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error}). Name another file.") from None
