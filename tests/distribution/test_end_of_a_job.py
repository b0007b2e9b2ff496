"""The end of a job on several workers."""

import clusters
import pytest

pytestmark = pytest.mark.slow

NOT_FORKED = {"PYTHONUNBUFFERED": "1"}  # Forked workers would skip the interpreter's exit.


@pytest.mark.parametrize("late", [0, 1])
def test_no_worker_exits_before_all_are_done(tmp_path, late):
    done = clusters.run("leaving:one_is_late", 2, NOT_FORKED, folder=str(tmp_path), late=late)
    exits = [float((tmp_path / f"exit-{worker}").read_text()) for worker in range(2)]
    assert max(done) <= min(exits)


def test_a_worker_that_fails_does_not_wait():
    with clusters.Workers("leaving:one_fails", 2, NOT_FORKED) as workers:
        assert workers.processes[1].wait(55) == 1
        assert workers.processes[0].poll() is None
