"""How often `compare` gives a verdict on simulated scores, with three seeds.

python -m benchmarks.calibration [--repeats 2000]
"""

import argparse
import itertools

import numpy as np
import pandas as pd

import depthtrials

SEEDS = 3
LAYOUTS = {
    "DIODE's ten scans": [73, 27, 29, 48, 33, 25, 22, 25, 18, 25],
    "4 equal groups": [10] * 4,
    "100 single images": [1] * 100,
}
NOISES = {"seeds": (0.005, 0), "scenes": (0, 0.01), "both": (0.005, 0.01)}  # sds of the difference
BATCH = 250


def verdicts(sizes: list[int], noise: tuple[float, float], gain: float, repeats: int) -> pd.Series:
    """One for each repeat, in which the loss's true RMS is lower than the baseline's by `gain`."""
    random = np.random.default_rng([len(sizes), *(int(1000 * x) for x in (*noise, gain))])
    groups = np.repeat(np.arange(len(sizes)), sizes)
    found = []
    for start in range(0, repeats, BATCH):
        count = min(BATCH, repeats - start)
        baseline = random.uniform(0.5, 1.5, (count, 1, len(groups))).repeat(SEEDS, axis=1)
        by_seed = random.normal(0, noise[0], (count, SEEDS, 1))
        by_scene = random.normal(0, noise[1], (count, 1, len(sizes)))[..., groups]
        rms = np.stack([baseline, baseline + by_seed + by_scene - gain])
        # Each repeat is a condition, and so is tested and corrected by itself.
        labels = [["base", "other"], range(count), range(SEEDS), range(len(groups))]
        index = pd.MultiIndex.from_product(labels, names=["loss", "condition", "seed", "image"])
        scores = pd.DataFrame({"rms": rms.ravel()}, index).reset_index()
        found.append(depthtrials.compare(scores.assign(group=groups[scores["image"]]), "base"))
    return pd.concat(found)["verdict"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    for layout, noise in itertools.product(LAYOUTS, NOISES):
        false = verdicts(LAYOUTS[layout], NOISES[noise], 0, repeats).isin(["better", "worse"])
        print(f"{layout}, noise from {noise}: {false.mean():.1%} false verdicts")
    found = verdicts(LAYOUTS["DIODE's ten scans"], NOISES["both"], 0.02, repeats) == "better"
    print(f"A true difference of 0.02 on DIODE's ten scans is found {found.mean():.1%} of the time")


if __name__ == "__main__":
    main()
