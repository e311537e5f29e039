"""Time, memory and page size of the `compare` command, from its start to the written report.

    python -m benchmarks.reports

The ratio is to a process that only imports pandas and reads the same file.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from depthtrials.common.directions import DIRECTIONS, EXTRA

SIZES = [(12, 3, 325), (12, 3, 27_778), (100, 10, 1000)]  # losses, seeds, images


def write_scores(path: Path, losses: int, seeds: int, images: int) -> None:
    labels = [[f"loss_{n}" for n in range(losses)], range(seeds), range(images)]
    table = pd.MultiIndex.from_product(labels, names=["loss", "seed", "image"]).to_frame(False)
    table["group"] = "scan_" + (table["image"] // 33).astype(str)
    metrics = [name for name in DIRECTIONS if name not in EXTRA]
    table[metrics] = np.random.default_rng(0).random((len(table), len(metrics)))
    table.to_csv(path, index=False)


def measure(*arguments: str) -> tuple[float, float]:
    """Seconds and peak gigabytes of a Python process."""
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    started = time.perf_counter()
    pid = os.posix_spawn(
        sys.executable, [sys.executable, *arguments], os.environ, file_actions=silence
    )
    _, status, usage = os.wait4(pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_scores(file := Path(folder, "in.csv"), *size)
            plain, _ = measure("-c", f"import pandas; pandas.read_csv({str(file)!r})")
            command = ["compare", str(file), "--baseline", "loss_0", "--out", folder]
            seconds, memory = measure("-m", "depthtrials", *command)
            page = Path(folder, "index.html").stat().st_size / 1e6
        print(
            "{} losses × {} seeds × {} images:".format(*size),
            f"{seconds:.1f} s ({seconds / plain:.1f} × reading),",
            f"{memory:.2f} GB, page {page:.1f} MB",
        )


if __name__ == "__main__":
    main()
