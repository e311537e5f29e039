"""What earlier releases stored still opens, whole. tests/stored/README.md says how it was made."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import depthtrials
from depthtrials import InputError, models
from tests.studies import cli


@pytest.fixture
def stored(tmp_path):
    archive = Path(__file__).parent / "stored/format-1.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    return tmp_path


def assert_report_is_the_stored_one(stored):
    for file in (stored / "report").iterdir():
        found = pd.read_csv(stored / "study/report" / file.name)
        pd.testing.assert_frame_equal(found, pd.read_csv(file))


def test_a_study_is_reported_as_it_was(stored):
    assert cli("report", stored / "study").returncode == 0
    assert_report_is_the_stored_one(stored)


def test_a_study_resumes_and_grows_with_the_decoder_that_it_began_with(stored):
    file = stored / "study.toml"
    depthtrials.run(file, stored / "study")
    assert_report_is_the_stored_one(stored)

    file.write_text(file.read_text().replace('"l1"', '"l1", "huber"'))
    results = depthtrials.run(file, stored / "study")
    assert set(results.scores["loss"]) == {"l2", "l1", "huber"}
    assert {models.load(f).settings.decoder for f in stored.glob("study/models/*.safetensors")} == {
        "head"
    }
    assert (
        models.load(depthtrials.run(file, stored / "new").models["clean"]).settings.decoder
        == "lean"
    )

    file.write_text(file.read_text() + 'model.decoder = "lean"')
    with pytest.raises(InputError, match='decoder: was "head", is now "lean"'):
        depthtrials.run(file, stored / "study")


@pytest.mark.parametrize("recipe", ["fast", "paper", "edges"])
def test_a_model_predicts_what_it_did(stored, recipe):
    model = models.load(stored / f"models/{recipe}.safetensors")
    depth = model.predict(np.load(stored / "models/image.npy"))
    np.testing.assert_allclose(depth, np.load(stored / f"models/{recipe}.npy"), rtol=1e-4)


def test_evaluating_a_model_comes_close_to_its_studys_scores(stored):
    model, out = next(stored.glob("study/models/*l1-seed2*")), stored / "again.csv"
    assert cli("evaluate", model, "--study", stored / "study.toml", "--out", out).returncode == 0
    expected = pd.read_csv(stored / "report/scores.csv").query("loss == 'l1' and seed == 2")
    np.testing.assert_allclose(pd.read_csv(out)["rms"], expected["rms"], rtol=0.01)
