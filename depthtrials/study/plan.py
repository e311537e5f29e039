"""What the queue and the report need to know of a study. Reading it does not import torch."""

from typing import NamedTuple

from pydantic import Field

from depthtrials.common.sections import Section
from depthtrials.common.spaces import Space, is_searched

SCORED_TRIALS = 5  # of each search, to measure its luck
SEEDS_PER_STUDY = 1000


class Search(Section):
    trials: int = Field(default=20, ge=1, le=10_000)
    seeds: int = Field(default=3, ge=1, lt=SEEDS_PER_STUDY)
    seed: int = Field(default=0, ge=0, le=1_000_000)

    def training_seed(self, final_slot: int | None = None) -> int:
        """One seed for all the trials, and a new one for each final run. No two studies share."""
        return self.seed * SEEDS_PER_STUDY + (0 if final_slot is None else final_slot + 1)


class Arm(NamedTuple):
    """One loss under one condition: a search, its final runs, and their scoring."""

    condition: str
    loss: str


class Plan(Section):
    name: str
    baseline: str
    metric: str
    margin: float
    search: Search
    spaces: dict[str, Space]  # per loss
    conditions: list[str]
    test_sets: list[str]

    @property
    def arms(self) -> list[Arm]:
        return [Arm(condition, loss) for condition in self.conditions for loss in self.spaces]

    def trials(self, loss: str) -> int:
        return self.search.trials if any(map(is_searched, self.spaces[loss].values())) else 0

    @property
    def runs(self) -> int:
        return sum(self.trials(arm.loss) + self.search.seeds for arm in self.arms)
