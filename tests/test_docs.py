import re
from pathlib import Path

from depthtrials.study.settings import read_settings
from tests.studies import study_file

DOCS = Path(__file__).parent.parent / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_study_file_example_is_valid(tmp_path):
    (example,) = examples("study-file.md", "toml")
    (tmp_path / "study.toml").write_text(example)
    assert read_settings(tmp_path / "study.toml").plan.runs == 2 * 3 * 23


def test_the_example_of_sums_is_valid(tmp_path):
    study = study_file(tmp_path, {"losses": None})
    study.write_text(study.read_text() + examples("losses.md", "toml")[0])
    spaces = read_settings(study).plan.spaces
    assert spaces["l1+xian_gradient"]["xian_gradient.scales"] == [1, 4]
    assert spaces["l1+xian_gradient"]["xian_gradient.weight"].high == 2
    fixed = {"huber.c": 0.2, "normal.weight": 0.5, "ssim.weight": 0.5}
    assert spaces["huber+normal+ssim"].items() >= fixed.items()


def test_the_python_examples_run(tmp_path, monkeypatch):
    study_file(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples("running.md", "python")), names)
    assert list(names["table"]["metric"]) == ["rel"]
    assert names["depth"].shape == names["sample"].depth.shape
