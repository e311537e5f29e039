"""Whether the `edges` network, from random weights, can learn eight real frames by heart.

    python -m benchmarks.overfit NYU_FOLDER [--epochs 150]

A study refuses to validate on its training frames, so this calls the training loop itself.
"""

import argparse
import json
import tempfile
from pathlib import Path

from depthtrials import losses
from depthtrials.common.progress import silent
from depthtrials.data.cache import cached
from depthtrials.study.settings import read_settings
from depthtrials.training.bench import Bench
from depthtrials.training.checkpoints import Checkpoint
from depthtrials.training.evaluation import Truth
from depthtrials.training.hardware import Hardware
from depthtrials.training.loop import Task, train
from depthtrials.training.settings import Condition, Run
from depthtrials.training.validation import Validation

FRAMES = 8
STUDY = """
recipe = "edges"
data = {{ train = {nyu}, validation = {nyu}, test.nyu = {nyu} }}
model.pretrained = false
training = {{ epochs = {epochs}, augmentation = [], schedule = "cosine" }}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nyu", type=Path)
    parser.add_argument("--epochs", type=int, default=150)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, nyu = (
            Path(name),
            f'{{ kind = "nyu", path = {json.dumps(str(options.nyu.resolve()))} }}',
        )
        (folder / "study.toml").write_text(STUDY.format(nyu=nyu, epochs=options.epochs))
        settings = read_settings(folder / "study.toml")
        bench = Bench(settings.model, settings.training, Hardware.choose())
        source, size = settings.data.train, settings.training.size
        frames = source.frames()
        frames = frames[:: len(frames) // FRAMES][:FRAMES]
        labelled = cached(source, frames, folder, size, bench.label_size)
        truth = Truth(cached(source, frames, folder, size), source, bench.hardware)
        inputs = bench.inputs(labelled, (), silent)
        validate = Validation(truth, inputs, "delta1", bench.label_size)
        trained = train(
            bench,
            Task(labelled, inputs, "delta1", validate),
            Run(losses.find("hu_depth+normal+hu_gradient"), {}, Condition(), seed=0),
            lambda curve: len(curve) % 10 or print(f"{len(curve)}: {curve[-1]:.3f}", flush=True),
            Checkpoint(folder / "checkpoint"),
        )
    print(f"δ1 {max(trained.curve):.3f} after {trained.seconds:.0f} s on {bench.hardware}")


if __name__ == "__main__":
    main()
