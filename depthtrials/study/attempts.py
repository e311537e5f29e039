"""Attempts at slots, as Optuna trials: what the dashboard shows, and whose heartbeat is watched.

There is one Optuna study per arm and phase, and one for all the scoring. Call under the lock,
but for `beat` and `report`.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from depthtrials.common.directions import DIRECTIONS, HIGHER
from depthtrials.common.spaces import Range, Space
from depthtrials.study.plan import Plan
from depthtrials.study.storage import Storage
from depthtrials.study.tables import SCORING, Slot

HEARTBEAT = 5  # seconds between beats
GRACE = 45  # seconds of silence, after which a worker counts as dead


class Attempts:
    def __init__(self, storage: Storage, label: str, plan: Plan) -> None:
        self.label, self.plan = label, plan
        self.studies: dict[str, optuna.Study] = {}
        with _quietly():
            self.storage = optuna.storages.RDBStorage(
                storage.folder.url.render_as_string(hide_password=False),
                engine_kwargs=storage.engine_options,
                heartbeat_interval=HEARTBEAT,
                grace_period=GRACE,
            )

    def close(self) -> None:
        self.storage.remove_session()
        self.storage.engine.dispose()

    def start(self, slot: Slot) -> optuna.Trial:
        study = self._study(slot)
        searched = {} if slot.phase == SCORING else _distributions(self.plan.spaces[slot.loss])
        fixed = {name: value for name, value in slot.parameters.items() if name not in searched}
        about = {"slot": slot.number, "seed": slot.seed} | slot.arm._asdict() | fixed
        with _quietly():
            # Left by a worker that died while claiming; `ask` would hand it out as this slot.
            for _ in study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
                study.tell(study.ask(), state=TrialState.FAIL)
            study.enqueue_trial({name: slot.parameters[name] for name in searched}, about)
            (waiting,) = study.get_trials(deepcopy=False, states=[TrialState.WAITING])
            # Before `ask`: a running trial that never beat is never found stale.
            self.beat(self.trial_id(slot, waiting.number))
            return study.ask(searched)

    def is_alive(self, slot: Slot) -> bool:
        assert slot.trial is not None
        with _quietly():
            optuna.storages.fail_stale_trials(self._study(slot))
        return self.storage.get_trial(self.trial_id(slot, slot.trial)).state == TrialState.RUNNING

    def end(self, slot: Slot, number: int, value: float | None) -> None:
        """A value of None marks an attempt that gave no result."""
        state = TrialState.FAIL if value is None else TrialState.COMPLETE
        with _quietly():
            self._study(slot).tell(number, value, state, skip_if_finished=True)

    def beat(self, trial_id: int) -> None:
        self.storage.record_heartbeat(trial_id)

    def trial_id(self, slot: Slot, number: int) -> int:
        study_id = self.storage.get_study_id_from_name(self._study(slot).study_name)
        return self.storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def _study(self, slot: Slot) -> optuna.Study:
        scoring = slot.phase == SCORING
        name = "/".join([self.label, *([] if scoring else slot.arm), slot.phase])
        if name not in self.studies:
            higher = DIRECTIONS[self.plan.metric] == HIGHER and not scoring
            with _quietly():
                self.studies[name] = optuna.create_study(
                    storage=self.storage,
                    study_name=name,
                    direction="maximize" if higher else "minimize",
                    sampler=optuna.samplers.RandomSampler(),
                    pruner=optuna.pruners.NopPruner(),
                    load_if_exists=True,
                )
        return self.studies[name]


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    distributions: dict[str, BaseDistribution] = {}
    for name, choice in space.items():
        if isinstance(choice, Range):
            distributions[name] = FloatDistribution(choice.low, choice.high, log=choice.log)
        elif isinstance(choice, list):
            distributions[name] = CategoricalDistribution(choice)
    return distributions


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna warns that only `optimize` sends heartbeats. The worker sends its own."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            warnings.filterwarnings("ignore", "Heartbeat of storage")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
