"""Whether mixed precision costs accuracy: short real trainings from pretrained weights."""

from pathlib import Path

from benchmarks import parts
from benchmarks.steps import LOSSES

BUDGETS = {
    "paper": "training.epochs = 1",
    "edges": 'training.epochs = 1\ntraining.size = [72, 96]\ntraining.schedule = "cosine"',
}


def precision(folder: Path) -> None:
    """Accuracy in the default precision and in float32. Needs the real data."""
    for recipe, budget in BUDGETS.items():
        for dtype in ("auto", "float32"):
            lines = [
                f'recipe = "{recipe}"',
                parts.real(),
                budget,
                f'training.precision = "{dtype}"',
            ]
            shop = parts.workshop(parts.study_file(folder, *lines))
            runs = (parts.timed_run(shop, LOSSES[recipe], seed).trained for seed in (1, 2, 3))
            scores = [parts.test_scores(shop, run.network) for run in runs]
            print(f"{recipe}, {shop.bench.hardware.dtype}: {parts.accuracy(scores)}")
