"""Seconds per training run under each recipe, against a plain PyTorch loop.

    python -m benchmarks.training [--frames 800] [--epochs 10] [--recipes fast paper]

Both sides train the same network with random weights on generated rooms, from inputs that are
already decoded (and, for `fast`, encoded). The plain side is float32 with the default Adam, copies
each batch to the device, and neither augments nor validates; depthtrials does both.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch

import depthtrials
from depthtrials.common.progress import silent
from depthtrials.study.datasets import TRAIN
from depthtrials.study.folder import Folder
from depthtrials.study.settings import read_settings
from depthtrials.study.workshop import Workshop

STUDY = """
recipe = "{recipe}"
losses = ["l1"]
data.train = {{ kind = "rooms", count = {frames}, seed = 1 }}
data.validation = {{ kind = "rooms", count = 100, seed = 2 }}
data.test.rooms = {{ kind = "rooms", count = 8, seed = 3 }}
parameters.learning_rate = 1e-3
model.pretrained = false
training.epochs = {epochs}
"""


def plain_seconds(shop: Workshop, epochs: int) -> float:
    device, frames = shop.bench.hardware.device, shop.datasets[TRAIN].frames
    network = shop.bench.network().to(memory_format=torch.contiguous_format).train()
    inputs = shop.inputs[TRAIN].fetch(torch.arange(len(frames))).permute(0, 3, 1, 2).float()
    inputs, labels = inputs.contiguous(), torch.from_numpy(frames.labels)[:, None]
    optimiser = torch.optim.Adam([w for w in network.parameters() if w.requires_grad])
    started = time.perf_counter()
    for _ in range(epochs):
        for batch in torch.randperm(len(frames)).split(shop.settings.training.batch_size):
            given, target = inputs[batch].to(device), labels[batch].to(device)
            depth = network.decoder([given]) if shop.bench.is_frozen else network(given / 255)
            loss = (depth - target).abs()[target > 0].mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    loss.item()  # waits for the device
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=800)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--recipes", nargs="+", default=["fast", "paper"])
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", torch.__version__)
    for recipe in options.recipes:
        with tempfile.TemporaryDirectory() as folder:
            study, out = Path(folder, "study.toml"), Path(folder, "out")
            study.write_text(STUDY.format(recipe=recipe, **vars(options)))
            ours = statistics.median(depthtrials.run(study, out).trials["seconds"])
            shop = Workshop(read_settings(study), Folder.open(out), None, silent)
            shop.prepare()
            plain_seconds(shop, epochs=1)  # warms up
            plain = plain_seconds(shop, options.epochs)
        print(f"{recipe}: {ours:.2f} s, plain {plain:.2f} s, ratio {plain / ours:.1f}")


if __name__ == "__main__":
    main()
