"""The code and the links in the README and the docs, and the examples."""

import re
from pathlib import Path

import numpy as np
import pytest
from forking import output_of
from support import write_h5

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page) + "\nprint('the end')")
    printed = "\n" + output_of("page.py", cwd=tmp_path)
    assert "\nthe end\n" in printed
    for shown in re.findall(r"^```\n\n```text\n(.*?)^```", page.read_text(), re.M | re.S):
        assert "\n" + shown in printed


@pytest.mark.slow
def test_the_tutorials_script_trains(tmp_path):
    text = (ROOT / "docs" / "index.md").read_text()
    (script,) = re.findall(r"^```py\n(# train.py\n.*?)^```", text, re.M | re.S)
    (tmp_path / "train.py").write_text(script.replace("epochs=50", "epochs=2"))
    write_h5(tmp_path / "train.h5", images=np.ones((90, 8, 8), "int16"), labels=np.arange(90) % 3)
    assert "Epoch 2/2" in output_of("train.py", cwd=tmp_path)
    assert (tmp_path / "model.keras").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def run_example(name, *arguments, cwd):
    return output_of(ROOT / "examples" / name, *arguments, cwd=cwd)


def accuracies(output):
    return [float(found) for found in re.findall(r"ccuracy.* ([\d.]+)%", output)]


@pytest.mark.slow
def test_the_quickstart_learns_more_with_a_full_shuffle(tmp_path):
    buffered, full = accuracies(run_example("quickstart.py", cwd=tmp_path))
    assert buffered < 70 < 90 < full


@pytest.mark.slow
def test_two_workers_learn_from_a_users_file(tmp_path):
    labels = np.repeat([3, 7], 200)
    images = np.random.default_rng(0).integers(0, 30 * labels[:, None, None], (400, 8, 8))
    write_h5(tmp_path / "a.h5", images=images.astype("uint8"), labels=labels)
    options = ["--data", "a.h5", "--x", "images", "--y", "labels", "--epochs", "5"]
    first, second = accuracies(run_example("multi_worker.py", *options, cwd=tmp_path))
    assert first == second > 90


@pytest.mark.slow
def test_the_killed_job_ends_with_the_same_weights(tmp_path):
    output = run_example("crash_and_resume.py", cwd=tmp_path)
    assert re.findall(r"step (\d+)", output) == ["0", "0", "20", "40"]
    unbroken, killed = re.findall(r"weights (\w+)", output)
    assert unbroken == killed


@pytest.mark.slow
def test_a_model_learns_from_a_folder_of_images(tmp_path):
    assert accuracies(run_example("image_folder.py", cwd=tmp_path))[-1] > 80


@pytest.mark.slow
def test_a_model_learns_from_sqlite(tmp_path):
    assert accuracies(run_example("from_sqlite.py", cwd=tmp_path))[0] > 80


@pytest.mark.slow
def test_the_example_at_scale_cleans_up(tmp_path):
    output = run_example("fifty_million.py", "--records", "20000", "--steps", "150", cwd=tmp_path)
    assert accuracies(output)[0] > 80
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_block_shuffle_learns_as_much_as_a_full_one(tmp_path):
    buffered, blocks, full = accuracies(run_example("three_shuffles.py", cwd=tmp_path))
    assert buffered + 20 < full < blocks + 5
    assert (tmp_path / "three_shuffles.png").stat().st_size
