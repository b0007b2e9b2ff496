"""Keras and custom loops on real workers, against one process with no strategy."""

import itertools
import os
from pathlib import Path

import clusters
import keras
import numpy as np
import pytest
from jobs.models import LENGTH, arrays, flat_weights
from jobs.training import DIVERGING
from support import write_h5

import tfra

EXACT = ["even", "weighted_dicts", "steps_without_repeat", "fixed_size_map", "twice"]
COMPARED = [*EXACT, "counted_reads", "inference"]
ALONE = [*COMPARED, "plain_arrays"]
DISTRIBUTED = [*ALONE, "unseeded", "filtered", "sequence", "custom_loop", "users_reduce"]
DISTRIBUTED += ["rebatched_sequence", "own_optimizer"]
OF_WORKERS = ["stubborn_sequence", "escaped", "augmented", "refusals"]
OF_WORKERS += ["counted_alone", "new_iterators", "one_shot", "shared_paths", *DIVERGING]
EVERYTHING = list(range(LENGTH))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    x, y = arrays()
    return str(write_h5(tmp_path_factory.mktemp("training") / "data.h5", x=x, y=y))


@pytest.fixture(scope="module")
def alone(path):
    return clusters.run("training:run_all", 0, path=path, names=ALONE)[0]


class Run:
    def __init__(self, workers, replicas):
        self.workers, self.replicas = workers, replicas

    def __getitem__(self, name):
        return [worker[name] for worker in self.workers]

    def steps(self, name):
        """For each step, the epoch and every replica's ids."""
        by_step = zip(*(outcome["steps"] for outcome in self[name]), strict=True)
        return [(step[0][0], [part for _, parts in step for part in parts]) for step in by_step]

    def epochs(self, name):
        grouped = itertools.groupby(self.steps(name), lambda step: step[0])
        return [[i for _, parts in steps for part in parts for i in part] for _, steps in grouped]

    def warnings(self, name, text):
        return [sum(text in each for each in outcome["warnings"]) for outcome in self[name]]


@pytest.fixture(scope="module")
def workers(path):
    return Run(clusters.run("training:run_all", 2, path=path, names=DISTRIBUTED + OF_WORKERS), 2)


@pytest.fixture(scope="module", params=["2 devices", "2 workers", "3 workers"])
def run(request, path):
    if request.param == "2 workers":
        return request.getfixturevalue("workers")
    count, devices = (0, 2) if request.param == "2 devices" else (3, 1)
    results = clusters.run("training:run_all", count, path=path, names=DISTRIBUTED, devices=devices)
    return Run(results, count or devices)


def records_by_step(run, name):
    return [(epoch, sorted(itertools.chain(*parts))) for epoch, parts in run.steps(name)]


@pytest.mark.parametrize("name", ["unseeded", "counted_reads", "sequence", "custom_loop"])
def test_each_epoch_uses_every_record_once_in_a_new_order(run, name):
    epochs = run.epochs(name)
    assert [sorted(epoch) for epoch in epochs] == [EVERYTHING] * len(epochs)
    assert len(set(map(tuple, epochs))) == len(epochs) > 1
    assert all(len(parts) == run.replicas and all(parts) for _, parts in run.steps(name))
    assert not any(run.warnings(name, "ran out of data"))


@pytest.mark.parametrize("name", [*EXACT, "unseeded", "filtered", "sequence"])
def test_workers_end_with_the_same_weights(run, name):
    assert len({tuple(outcome["weights"]) for outcome in run[name]}) == 1
    assert np.isfinite(run[name][0]["weights"]).all()


@pytest.mark.parametrize("name", [*EXACT, "plain_arrays"])
def test_even_batches_train_as_in_one_process(run, alone, name):
    assert records_by_step(run, name) == records_by_step(Run([alone], 1), name)
    np.testing.assert_allclose(run[name][0]["weights"], alone[name]["weights"], atol=1e-5)
    assert run[name][0]["history"].keys() == alone[name]["history"].keys()
    for metric, values in alone[name]["history"].items():
        np.testing.assert_allclose(run[name][-1]["history"][metric], values, rtol=1e-4)


def test_a_short_tail_joins_the_batch_before_it(run, alone):
    ours, theirs = (records_by_step(each, "counted_reads") for each in (run, Run([alone], 1)))
    assert ours[:16] == theirs[:16]
    assert ours[16][1] == sorted(theirs[16][1] + theirs[17][1])
    assert (alone["counted_reads"]["bar"], run["counted_reads"][0]["bar"]) == (18, 17)


def test_each_worker_reads_only_what_it_trains_on(run):
    for outcome in run["counted_reads"]:
        assert outcome["read"] == sum(len(part) for _, parts in outcome["steps"] for part in parts)


def test_a_second_fit_goes_on_to_a_new_order(run):
    steps = records_by_step(run, "twice")
    assert steps[:2] != steps[2:]


def test_evaluate_and_predict_equal_one_process(run, alone):
    for outcome in run["inference"]:
        np.testing.assert_allclose(outcome["metrics"], alone["inference"]["metrics"], rtol=1e-5)
        np.testing.assert_allclose(outcome["rows"], alone["inference"]["rows"], atol=1e-5)
        assert outcome["padded"] == [[1, n % 3 > 0, n % 3 > 1] for n in range(12)]
    assert all(run.warnings("inference", "batch size 7 does not divide"))


def test_a_pipeline_that_left_the_index_level_is_right_and_warns_once(run):
    first, second = run.epochs("filtered")
    assert sorted(first) == sorted(second) == EVERYTHING[6:]
    assert first != second
    assert all(all(parts) for _, parts in run.steps("filtered"))
    assert set(run.warnings("filtered", "reads everything")) == {1}


@pytest.mark.parametrize(
    "name", ["buffer", "captured buffer", "sampled", "captured", "forgiving", "overtaking"]
)
def test_such_a_pipeline_is_right_though_workers_look_alone(workers, name):
    by_pass = zip(*(outcome["passes"][name] for outcome in workers["escaped"]), strict=True)
    first, second = (list(itertools.chain(*shares)) for shares in by_pass)
    assert sorted(first) == sorted(second) == list(range(24))
    assert first != second


@pytest.mark.parametrize("name", ["counted_alone", "new_iterators", "one_shot"])
def test_no_other_reading_disturbs_a_pass(workers, name):
    for shares in zip(*(outcome["passes"] for outcome in workers[name]), strict=True):
        assert sorted(itertools.chain(*shares)) == list(range(24))


def test_passes_that_could_part_ways_say_so(workers):
    assert all("was ended when another pass" in each["error"] for each in workers["new_iterators"])


def test_workers_that_part_ways_are_warned_and_no_others(workers):
    for name in [*DIVERGING, "augmented", "escaped", "filtered", "new_iterators", "one_shot"]:
        assert workers.warnings(name, "differs between workers") == [name in DIVERGING] * 2, name


def test_the_look_at_a_rebatched_sequence_runs_no_hooks(run):
    assert [sorted(epoch) for epoch in run.epochs("rebatched_sequence")] == [list(range(12))] * 2


def test_a_sequence_gives_each_replica_a_batch(run):
    steps = run.steps("sequence")
    assert len(steps) == 2 * (13 // run.replicas)
    assert all({*map(len, parts)} <= {7, 8} for _, parts in steps[: 13 // run.replicas - 1])
    looks = 5 * len(run.workers)  # three to infer the spec, and two to compare
    assert sum(len(outcome["asked"]) for outcome in run["sequence"]) <= 2 * 13 + looks
    assert not any(run.warnings("sequence", "differs between workers"))


def test_a_custom_loop_may_be_a_graph(run):
    assert {outcome["total"] for outcome in run["custom_loop"]} == {sum(EVERYTHING)}


def test_a_models_own_optimizer_resumes(run):
    for outcome in run["own_optimizer"]:
        assert outcome["resumed"] == outcome["whole"] != [1, 1, 1, 1, 0]


def test_a_users_own_reduce_is_unchanged(run):
    assert run["users_reduce"][0]["sums"] == [4 * run.replicas, [run.replicas, 3 * run.replicas]]


def test_workers_that_differ_are_told_how(workers):
    expected = {
        "seed": "worker 0 has `shuffle(seed=0)` where worker 1 has `shuffle(seed=1)`",
        "length": "`take(count=50)` where worker 1 has `take(count=51)`",
        "batch": "`batch(size=12)",
        "shard": "leave the sharding to the strategy",
        "content": "worker 0 has `arrays(records=9",
        "buffer": "give the step a seed",
        "cache": "a cached shuffle",
        "cached buffer": "caches hold different orders",
        "unbatched": "not batched",
        "small batch": "batch size is 1",
        "small dataset": "length is 1",
    }
    for errors in workers["refusals"]:
        assert {name: text for name, text in expected.items() if text in errors[name]} == expected
    assert all(workers.warnings("stubborn_sequence", "differs between workers"))


def test_one_path_gets_one_whole_file(workers, path):
    chief, other = workers["shared_paths"]
    folder = Path(chief["folder"])
    assert ("Epoch 2/2" in chief["printed"], other["printed"]) == (True, "")
    names = [
        "best.keras",
        "board",
        "last.weights.h5",
        "log.csv",
        "model.keras",
        "own-0.csv",
        "own-1.csv",
    ]
    assert sorted(os.listdir(folder)) == names
    assert len((folder / "log.csv").read_text().splitlines()) == 3
    assert len(list(folder.glob("board/train/*"))) == 1
    for name in ("best.keras", "model.keras"):
        model = keras.saving.load_model(folder / name)
        assert flat_weights(model).tolist() == chief["weights"]
    model.load_weights(folder / "last.weights.h5")
    assert flat_weights(model).tolist() == chief["weights"]
    in_order = tfra.HDF5Dataset(path, "x").block_shuffle(4, 8, seed=0)[:]
    np.testing.assert_allclose(other["rows"], model(in_order), atol=1e-5)


def test_keras_2_fits_on_two_workers(path):
    first, second = clusters.run("legacy:fit", 2, {"TF_USE_LEGACY_KERAS": "1"}, path=path)
    steps = [a + b for a, b in zip(first["seen"], second["seen"], strict=True)]
    epochs = [list(itertools.chain(*steps[at : at + 17])) for at in range(0, len(steps), 17)]
    assert [sorted(epoch) for epoch in epochs] == [EVERYTHING] * 3
    assert epochs[0] != epochs[1] != epochs[2]
    assert first["weights"] == second["weights"]
    assert len(first["history"]["val_loss"]) == 3


def test_a_custom_loop_under_the_stock_strategy(path):
    first, second = clusters.run("legacy:stock_strategy", 2, path=path)
    assert first["passes"][0] != first["passes"][1]
    for ours, theirs in zip(first["passes"], second["passes"], strict=True):
        assert sorted(itertools.chain(*ours, *theirs)) == EVERYTHING
    assert all(
        "would shard after a `shuffle` with no seed" in each for each in first["refusals"][:2]
    )
    assert "would shard after a random step with no seed" in first["refusals"][2]
    assert "cannot follow its dataset through tf.data's `zip`" in first["refusals"][3]
