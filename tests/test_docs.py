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


def test_the_python_examples_run(tmp_path, monkeypatch):
    study_file(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples("running.md", "python")), names)
    assert list(names["table"]["metric"]) == ["rel"]
    assert names["depth"].shape == names["sample"].depth.shape
