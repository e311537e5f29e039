"""Samplers, pruners and searches per seed."""

import json
import math
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import pytest

import depthtrials
from benchmarks.stand_in import joined, perform, plan
from depthtrials.study import pruning
from depthtrials.study.plan import Search
from depthtrials.study.queue import Outcome
from depthtrials.study.worker import work
from tests.studies import study_file
from tests.test_queue import slots

ORACLES = {
    "halving": optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=4),
    "median": optuna.pruners.MedianPruner(),
}


@pytest.mark.parametrize(("metric", "direction"), [("rms", "minimize"), ("delta1", "maximize")])
@pytest.mark.parametrize("pruner", ORACLES)
def test_pruners_stop_the_trials_that_optunas_do(pruner, metric, direction):
    random, ended = np.random.default_rng(0), []
    study = optuna.create_study(pruner=ORACLES[pruner], direction=direction)
    for scores in random.random((60, 1)) + 0.3 * random.random((60, 18)):
        trial = study.ask()
        for epoch, score in enumerate(scores, start=1):
            trial.report(score, epoch)
            curve = scores[:epoch]
            stops = pruning.is_judged_after(pruner, epoch)
            stops = stops and pruning.is_hopeless(pruner, metric, curve, ended)
            assert stops == trial.should_prune()
            if stops:
                break
        study.tell(trial, *([None, optuna.trial.TrialState.PRUNED] if stops else [score]))
        ended.append(SimpleNamespace(curve=curve, state="pruned" if stops else "complete"))
    assert 20 < sum(slot.state == "pruned" for slot in ended) < 60


def test_tpe_homes_in_on_the_best_despite_divergence(tmp_path):
    def cliff(claim, on_epoch):
        if claim.slot.parameters["learning_rate"] > 3e-3:
            return Outcome("diverged", {"seconds": 0})
        return perform(claim, on_epoch)

    def distances(sampler, folder):
        planned = plan(losses=1).model_copy(update={"search": Search(trials=40, sampler=sampler)})
        with joined(tmp_path / folder, None, planned) as queue:
            work(queue, cliff)
            drawn = [slot.parameters["learning_rate"] for slot in slots(queue, "search")]
        return [abs(math.log10(rate) + 3) for rate in drawn]

    random, tpe = distances("random", "a"), distances("tpe", "b")
    assert tpe[:8] == random[:8]
    assert np.mean(tpe[8:]) < 0.7 * np.mean(random[8:])
    assert distances("tpe", "c") == tpe


def test_a_pruned_study_keeps_the_scores_of_what_it_lets_finish(tmp_path):
    changes = {"search.trials": 8, "training.epochs": 5}
    full = depthtrials.run(study_file(tmp_path, changes), tmp_path / "full")
    pruned = depthtrials.run(study_file(tmp_path, changes | {"search.pruner": "halving"}))
    runs = pruned.records.runs.query("phase == 'search'")
    assert set(runs.groupby("state")["curve"].agg(lambda c: max(map(len, c))).items()) <= {
        *(("complete", 5), ("pruned", 1), ("pruned", 4))
    }
    assert (runs["state"] == "pruned").sum() > 6
    for curve, whole in zip(runs["curve"], full.records.runs["curve"][runs.index], strict=True):
        assert curve == whole[: len(curve)]
    assert set(pruned.comparisons["note"]) == {"covers these configurations, not their tuning"}
    page = (pruned.folder / "report/index.html").read_text()
    assert ("successive halving" in page, "search.pruner = " in page) == (True, True)


def test_each_seed_can_have_a_search_of_its_own(tmp_path, storage_url):
    def run(out, seeds, trials):
        changes = {"search.per_seed": True, "search.seeds": seeds, "search.trials": trials}
        changes |= {"losses": ["l1", "osl_l1"], "parameters.osl_l1.growth": [0, 0.01]}
        return depthtrials.run(study_file(tmp_path, changes), tmp_path / out, storage=storage_url)

    run("grown", seeds=2, trials=1)
    results = run("grown", seeds=3, trials=3)
    assert len(results.trials) == 2 * 3 * (3 + 1)
    for _, runs in results.trials.groupby(["loss", "seed"]):
        search, final = runs[:3], runs.iloc[3]
        winner = search.loc[search["validation"].idxmin()]
        assert final[["parameters", "validation"]].equals(winner[["parameters", "validation"]])
    drawn = pd.DataFrame(map(json.loads, results.trials["parameters"]))
    assert (drawn["learning_rate"].nunique(), set(drawn["growth"].dropna())) == (9, {0, 0.01})
    assert (set(results.search_luck["sd"]), set(results.comparisons["note"])) == ({0}, {""})
    assert not list(results.folder.glob("models/search/*"))
    pd.testing.assert_frame_equal(results.scores, run("at once", seeds=3, trials=3).scores)
