"""What the queue and the report need to know of a study. Reading it does not import torch."""

from importlib.metadata import version
from typing import Literal, NamedTuple

from pydantic import Field

from depthtrials.common.sections import Section
from depthtrials.common.spaces import Space, is_searched

SCORED_TRIALS = 5
SEEDS_PER_STUDY = 1000


class Search(Section):
    trials: int = Field(default=20, ge=1, le=10_000)
    seeds: int = Field(default=3, ge=1, lt=SEEDS_PER_STUDY)
    seed: int = Field(default=0, ge=0, le=1_000_000)
    per_seed: bool = False
    sampler: Literal["random", "tpe"] = "random"
    pruner: Literal["none", "halving", "median"] = "none"

    @property
    def finals(self) -> dict[int, list[int]]:
        """For the training seed of each search, the numbers of the final runs that it decides."""
        if self.per_seed:
            return {self.training_seed(number): [number] for number in range(self.seeds)}
        return {self.training_seed(): list(range(self.seeds))}

    @property
    def scored_trials(self) -> int:
        """How many of a search's best are tested, to measure its luck."""
        return 0 if self.per_seed else SCORED_TRIALS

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
    extra_metrics: list[str] = Field(default_factory=list)
    version: str = Field(default_factory=lambda: version("depthtrials"))  # that workers must run

    @property
    def arms(self) -> list[Arm]:
        return [Arm(condition, loss) for condition in self.conditions for loss in self.spaces]

    def trials(self, loss: str) -> int:
        return self.search.trials if any(map(is_searched, self.spaces[loss].values())) else 0

    def all_trials(self, loss: str) -> int:
        return self.trials(loss) * len(self.search.finals)

    @property
    def runs(self) -> int:
        return sum(self.all_trials(arm.loss) + self.search.seeds for arm in self.arms)
