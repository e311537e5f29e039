"""The `dashboard` command, in a real browser."""

import os
import subprocess

import pytest

import depthtrials
from tests.studies import cli, command, study_file


@pytest.fixture
def serve(processes):
    def started(folder, *options, url=None):
        environment = os.environ | {"DEPTHTRIALS_STORAGE": url or ""}
        arguments = command("dashboard", folder, "--port", 0, *options)
        process = processes(arguments, stdout=subprocess.PIPE, text=True, env=environment)
        return process.stdout.readline().split()[1]

    return started


@pytest.fixture
def page(browser):
    with browser.new_page() as opened:
        opened.route(
            "**/*", lambda r: r.continue_() if "//127.0.0.1" in r.request.url else r.abort()
        )
        yield opened


def studies(page, address):
    found = page.request.get(f"{address}api/studies").json()["study_summaries"]
    return {study["study_name"].rsplit(" · ", 1)[0]: study["study_id"] for study in found}


def test_it_shows_trials_curves_and_pictures_and_refuses_changes(
    tmp_path, storage_url, serve, page
):
    depthtrials.run(
        study_file(tmp_path, {"losses": ["huber"]}), tmp_path / "b", storage=storage_url
    )
    results = depthtrials.run(study_file(tmp_path), storage=storage_url)
    address = serve(results.folder, url=storage_url)
    assert address.startswith("http://127.0.0.1:")
    ids = studies(page, address)
    assert list(ids) == [f"{n} · clean · {p}" for n in ("l2", "l1") for p in ("search", "final")]

    page.goto(address)
    page.get_by_text("l1 · clean · final").click()
    page.locator("#graph-intermediate-values .scatterlayer .trace").nth(1).wait_for()
    page.goto(f"{address}dashboard/studies/{ids['l1 · clean · final']}/trials")
    page.get_by_text("learning_rate").first.wait_for()
    page.get_by_text(str(results.trials["validation"][6])).first.wait_for()
    page.wait_for_function("document.querySelector('img[src*=artifacts]')?.naturalWidth > 700")

    target = f"{address}api/studies/{ids['l1 · clean · final']}"
    assert page.request.delete(target, data={}).status == 403
    assert page.request.post(f"{address}api/trials/1/tell", data={"state": "Fail"}).status == 403
    assert page.request.get(target, headers={"Host": "elsewhere.example"}).status == 403
    assert studies(page, address) == ids


def test_it_opens_before_any_trial_and_a_deletion_there_loses_no_result(tmp_path, serve, page):
    folder = depthtrials.run(study_file(tmp_path), workers=0).folder
    address = serve(folder, "--writable")
    assert studies(page, address) == {}
    taken = cli("dashboard", folder, "--port", address.rstrip("/").rsplit(":", 1)[1])
    assert (taken.returncode, "Choose another --port" in taken.stderr) == (2, True)

    def delete(job, done, total):
        if 0 < done < 1 and job == "Training":
            deleted.append(page.request.delete(f"{address}api/studies/1", data={}).ok)

    deleted = []
    results = depthtrials.run(study_file(tmp_path), progress=delete)
    assert (deleted, list(results.trials["state"])) == ([True], ["complete"] * 8)
