"""Draws that learn from a search's results so far, by Optuna's TPE sampler."""

from collections.abc import Sequence

import numpy as np
import optuna
from optuna.trial import TrialState

from depthtrials.common.directions import badness
from depthtrials.common.spaces import Value
from depthtrials.study.plan import Plan
from depthtrials.study.tables import PRUNED, RESULTS, RUNNING, Slot
from depthtrials.study.trials import distributions, quietly

STARTUP = 8  # results; until then, slots keep their paired random draws


def suggest(plan: Plan, slot: Slot, others: Sequence[Slot]) -> dict[str, Value]:
    if sum(other.state in RESULTS for other in others) < STARTUP:
        return slot.parameters
    searched = distributions(plan.spaces[slot.loss])
    seed = int(np.random.SeedSequence([slot.seed, slot.number]).generate_state(1)[0])
    with quietly():
        # The constant liar steers parallel workers away from each other's running trials.
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=seed, constant_liar=True)
        study = optuna.create_study(sampler=sampler)
        for other in others:
            if other.state == RUNNING or other.state in RESULTS:
                drawn = {name: other.parameters[name] for name in searched}
                ending = _ending(other, plan.metric)
                study.add_trial(optuna.create_trial(params=drawn, distributions=searched, **ending))
        return slot.parameters | study.ask(searched).params


def _ending(slot: Slot, metric: str) -> dict:
    if slot.state == RUNNING:
        return {"state": TrialState.RUNNING}
    if slot.state == PRUNED:
        last = {len(slot.curve): badness(metric, slot.curve[-1])}
        return {"state": TrialState.PRUNED, "intermediate_values": last}
    if slot.validation is None:  # diverged: ranked below even the pruned
        return {"state": TrialState.PRUNED}
    return {"value": badness(metric, slot.validation)}
