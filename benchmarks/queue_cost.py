"""What the queue costs, with trials that only sleep and report ten epochs.

    python -m benchmarks.queue_cost

Uses the PostgreSQL that DEPTHTRIALS_STORAGE names, and otherwise SQLite.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.stand_in import crowd, joined, perform, plan
from depthtrials.study.worker import work

WORKERS, SECONDS = 32, 10


def main() -> None:
    costs = {}
    for trials in (300, 3000):
        planned = plan(trials, losses=1)
        with tempfile.TemporaryDirectory() as folder, joined(Path(folder), None, planned) as queue:
            started = time.perf_counter()
            work(queue, perform)
            costs[trials] = 1000 * (time.perf_counter() - started) / planned.runs
        print(f"One worker, {trials} trials: {costs[trials]:.1f} ms a trial")
    print(f"Growth from 300 to 3000 trials: {costs[3000] / costs[300]:.2f} ×")

    planned = plan(losses=12)
    with tempfile.TemporaryDirectory() as folder:
        seconds = crowd(Path(folder), None, planned, WORKERS, SECONDS)
    share = planned.runs * SECONDS / WORKERS / seconds
    print(f"{WORKERS} workers, {planned.runs} runs of {SECONDS} s: {share:.1%} of ideal throughput")


if __name__ == "__main__":
    main()
