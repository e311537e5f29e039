"""The slot queue, with a stand-in for training."""

import math
import multiprocessing
import time
from collections import Counter
from contextlib import contextmanager

import optuna
import pytest
from optuna.trial import TrialState

from depthtrials.common.spaces import Range
from depthtrials.study import attempts
from depthtrials.study.folder import Folder
from depthtrials.study.plan import Plan, Search
from depthtrials.study.queue import Outcome, Queue
from depthtrials.study.registration import register
from depthtrials.study.status import read_status
from depthtrials.study.storage import Storage
from depthtrials.study.worker import work


def plan(trials=20, metric="rms"):
    space = {"learning_rate": Range(low=1e-5, high=1e-2, log=True)}
    return Plan(
        name="queue",
        baseline="l2",
        metric=metric,
        margin=0.02,
        search=Search(trials=trials),
        spaces={"l2": space, "l1": space},
        conditions=["clean"],
        test_sets=["rooms"],
    )


@contextmanager
def registered(path, url=None, **options):
    with Storage(Folder.open(path, url, new=True)) as storage:
        register(
            storage, plan(**options), [], settings={}, fingerprints={}, description={}, floors={}
        )
        with Queue(storage) as queue:
            yield queue


def result(value):
    return Outcome("complete", {"validation": value, "seconds": 1.0})


def stand_in(claim, on_epoch):
    return result(abs(math.log10(claim.slot.parameters["learning_rate"]) + 3))


def slots(queue, phase=None):
    with queue.storage.transaction() as session:
        return [slot for slot in queue.storage.slots(session) if phase in (None, slot.phase)]


def optuna_trials(queue):
    storage = queue.attempts.storage
    studies = [
        optuna.load_study(study_name=n, storage=storage)
        for n in optuna.get_all_study_names(storage)
    ]
    return [trial for study in studies for trial in study.trials]


def join(path, url, barrier):
    def slowly(claim, on_epoch):
        time.sleep(0.1)
        return stand_in(claim, on_epoch)

    barrier.wait()
    with Storage(Folder.open(path, url)) as storage, Queue(storage) as queue:
        work(queue, slowly)


def test_several_processes_run_exactly_the_budget_of_one(tmp_path, storage_url):
    for name in ("one", "many"):
        (tmp_path / name).mkdir()
    with registered(tmp_path / "one", storage_url) as queue:
        work(queue, stand_in)
        alone = {(s.loss, s.phase, s.number): (s.parameters, s.seed) for s in slots(queue)}
    with registered(tmp_path / "many", storage_url) as queue:
        context = multiprocessing.get_context("spawn")
        arguments = (tmp_path / "many", storage_url, context.Barrier(4))
        workers = [context.Process(target=join, args=arguments) for _ in range(4)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(120)
        assert [worker.exitcode for worker in workers] == [0] * 4
        assert {(s.loss, s.phase, s.number): (s.parameters, s.seed) for s in slots(queue)} == alone
        assert len({slot.worker for slot in slots(queue)}) > 1
        # PostgreSQL holds both studies.
        expected = 2 * 23 * (2 if storage_url else 1)
        assert Counter(trial.state for trial in optuna_trials(queue)) == {
            TrialState.COMPLETE: expected
        }


@pytest.mark.parametrize(("metric", "winner"), [("rms", 1), ("delta1", 0)])
def test_the_best_trial_is_retrained_with_new_seeds_and_ties_go_low(tmp_path, metric, winner):
    with registered(tmp_path, trials=4, metric=metric) as queue:
        work(queue, lambda claim, _: result([0.9, 0.2, 0.2, 0.9][claim.slot.number]))
        search, finals = slots(queue, "search"), slots(queue, "final")
    assert [slot.parameters for slot in finals] == [search[winner].parameters] * 6
    assert ({slot.seed for slot in search}, [slot.seed for slot in finals]) == ({0}, [1, 2, 3] * 2)


def test_a_silent_workers_slot_is_taken_over_and_its_late_result_dropped(
    tmp_path, storage_url, monkeypatch
):
    monkeypatch.setattr(attempts, "HEARTBEAT", 1)
    monkeypatch.setattr(attempts, "GRACE", 2)
    with registered(tmp_path, storage_url, trials=3) as queue:
        silent, healthy = queue.claim(), queue.claim()
        with queue.beating(healthy):
            time.sleep(3.2)
            successor, following = queue.claim(), queue.claim()
        assert (successor.slot.id, following.slot.number) == (silent.slot.id, 2)
        queue.finish(silent, result(0.1))
        queue.finish(successor, result(0.5))
        queue.finish(silent, result(0.1))
        assert slots(queue)[0].validation == 0.5


def test_an_interrupted_attempt_gives_its_slot_back(tmp_path):
    def interrupted(claim, on_epoch):
        raise KeyboardInterrupt

    with registered(tmp_path, trials=2) as queue:
        with pytest.raises(KeyboardInterrupt):
            work(queue, interrupted)
        assert {slot.state for slot in slots(queue)} == {"waiting"}


def test_a_failure_holds_back_only_its_own_loss_until_the_next_run(tmp_path):
    def fragile(claim, on_epoch):
        if (claim.slot.loss, claim.slot.number) == ("l2", 1):
            raise MemoryError("no room")
        return stand_in(claim, on_epoch)

    with registered(tmp_path, trials=3) as queue:
        work(queue, fragile)
        status = read_status(queue.storage)
        assert [arm.finals for arm in status.arms] == [(0, 3), (3, 3)]
        assert [slot.message for slot in status.failed] == ["MemoryError: no room"]
        assert status.seconds_left == 5  # a trial, three seeds and the scoring, at 1 s each
    with registered(tmp_path, trials=3) as queue:
        work(queue, stand_in)
        assert read_status(queue.storage).runs == (12, 12)
