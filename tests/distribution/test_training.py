"""Keras and custom loops on real workers, against one process with no strategy."""

import functools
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

pytestmark = pytest.mark.slow

EXACT = ["even", "weighted_dicts", "steps_without_repeat", "fixed_size_map", "twice"]
ALONE = [*EXACT, "counted_reads", "inference", "plain_arrays"]

# Each scenario runs on two workers, and on the other topologies only if they could change it.
ON_DEVICES = ["even", "fixed_size_map", "counted_reads", "inference", "filtered", "sequence"]
ON_DEVICES += ["custom_loop", "users_reduce", "own_optimizer", "from_a_function"]
ON_THREE = ["even", "counted_reads", "inference", "filtered", "sequence", "unseeded"]
ON_TWO = [*ALONE, *ON_DEVICES, "unseeded", "rebatched_sequence", "escaped", "augmented", "refusals"]
ON_TWO += ["counted_alone", "new_iterators", "one_shot", "shared_paths", "alone_in_mid_pass"]
ON_TWO += ["filtered_after_noise", "augmenting_sequence", "read_in_build", *DIVERGING]
TOPOLOGIES = {
    "2 devices": ON_DEVICES,
    "2 workers": list(dict.fromkeys(ON_TWO)),
    "3 workers": ON_THREE,
}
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
    return Run(clusters.run("training:run_all", 2, path=path, names=TOPOLOGIES["2 workers"]), 2)


@pytest.fixture(scope="module")
def runs(workers, path):
    @functools.cache
    def run_on(topology):
        if topology == "2 workers":
            return workers
        count, devices = (0, 2) if topology == "2 devices" else (3, 1)
        names = TOPOLOGIES[topology]
        results = clusters.run("training:run_all", count, path=path, names=names, devices=devices)
        return Run(results, count or devices)

    return run_on


@pytest.fixture
def run(runs, topology):
    return runs(topology)


def of(*names):
    """A test of these scenarios, on each topology that runs them."""
    cases = [(each, name) for each in TOPOLOGIES for name in names if name in TOPOLOGIES[each]]
    return pytest.mark.parametrize(("topology", "name"), cases)


def records_by_step(run, name):
    return [(epoch, sorted(itertools.chain(*parts))) for epoch, parts in run.steps(name)]


@of("unseeded", "counted_reads", "sequence", "custom_loop")
def test_each_epoch_uses_every_record_once_in_a_new_order(run, name):
    epochs = run.epochs(name)
    assert [sorted(epoch) for epoch in epochs] == [EVERYTHING] * len(epochs)
    assert len(set(map(tuple, epochs))) == len(epochs) > 1
    assert all(len(parts) == run.replicas and all(parts) for _, parts in run.steps(name))
    assert not any(run.warnings(name, "ran out of data"))


@of(*EXACT, "unseeded", "filtered", "sequence", "from_a_function")
def test_workers_end_with_the_same_weights(run, name):
    assert len({tuple(outcome["weights"]) for outcome in run[name]}) == 1
    assert np.isfinite(run[name][0]["weights"]).all()


@of(*EXACT, "plain_arrays")
def test_even_batches_train_as_in_one_process(run, alone, name):
    assert records_by_step(run, name) == records_by_step(Run([alone], 1), name)
    np.testing.assert_allclose(run[name][0]["weights"], alone[name]["weights"], atol=1e-5)
    assert run[name][0]["history"].keys() == alone[name]["history"].keys()
    for metric, values in alone[name]["history"].items():
        np.testing.assert_allclose(run[name][-1]["history"][metric], values, rtol=1e-4)


@of("counted_reads")
def test_a_short_tail_joins_the_batch_before_it(run, name, alone):
    ours, theirs = (records_by_step(each, name) for each in (run, Run([alone], 1)))
    assert ours[:16] == theirs[:16]
    assert ours[16][1] == sorted(theirs[16][1] + theirs[17][1])
    assert (alone[name]["bar"], run[name][0]["bar"]) == (18, 17)


@of("counted_reads")
def test_each_worker_reads_only_what_it_trains_on(run, name):
    for outcome in run[name]:
        assert outcome["read"] == sum(len(part) for _, parts in outcome["steps"] for part in parts)


@of("twice")
def test_a_second_fit_goes_on_to_a_new_order(run, name):
    steps = records_by_step(run, name)
    assert steps[:2] != steps[2:]


@of("inference")
def test_evaluate_and_predict_equal_one_process(run, name, alone):
    for outcome in run[name]:
        np.testing.assert_allclose(outcome["metrics"], alone[name]["metrics"], rtol=1e-5)
        np.testing.assert_allclose(outcome["rows"], alone[name]["rows"], atol=1e-5)
        assert outcome["padded"] == [[1, n % 3 > 0, n % 3 > 1] for n in range(12)]
    assert all(run.warnings(name, "batch size 7 does not divide"))


@of("filtered")
def test_a_pipeline_that_left_the_index_level_is_right_and_warns_once(run, name):
    first, second = run.epochs(name)
    assert sorted(first) == sorted(second) == EVERYTHING[6:]
    assert first != second
    assert all(all(parts) for _, parts in run.steps(name))
    assert set(run.warnings(name, "reads everything")) == {1}


@pytest.mark.parametrize(
    "name",
    [
        "buffer",
        "unseeded buffer",
        "captured buffer",
        "sampled",
        "captured",
        "forgiving",
        "overtaking",
    ],
)
def test_such_a_pipeline_is_right_though_workers_look_alone(workers, name):
    by_pass = zip(*(outcome["passes"][name] for outcome in workers["escaped"]), strict=True)
    first, second = (list(itertools.chain(*shares)) for shares in by_pass)
    assert sorted(first) == sorted(second) == list(range(24))
    assert first != second


@pytest.mark.parametrize(
    "name", ["counted_alone", "new_iterators", "one_shot", "alone_in_mid_pass"]
)
def test_no_other_reading_disturbs_a_pass(workers, name):
    for shares in zip(*(outcome["passes"] for outcome in workers[name]), strict=True):
        assert sorted(itertools.chain(*shares)) == list(range(24))


def test_a_filter_after_random_draws_keeps_the_same_records_everywhere(workers):
    first, second = workers["filtered_after_noise"]
    assert sorted(first["own"] + second["own"]) == first["all"] == second["all"]


@pytest.mark.parametrize("name", DIVERGING)
def test_workers_that_part_ways_stop(workers, name):
    assert all("differs between workers" in each["error"] for each in workers[name])


def test_a_sequence_may_augment_with_a_generator_of_its_own(workers):
    assert [each["steps"] for each in workers["augmenting_sequence"]] == [6, 6]


def test_a_layer_that_reads_a_dataset_gets_all_of_it(workers):
    assert [each["count"] for each in workers["read_in_build"]] == [LENGTH] * 2


@of("from_a_function")
def test_a_function_may_shard_by_its_context(run, name):
    first, second = run.epochs(name)
    assert sorted(first) == sorted(second) == list(range(97)) and first != second
    assert all(len(parts) == run.replicas and all(parts) for _, parts in run.steps(name))


@of("rebatched_sequence")
def test_the_look_at_a_rebatched_sequence_runs_no_hooks(run, name):
    assert [sorted(epoch) for epoch in run.epochs(name)] == [list(range(12))] * 2


@of("sequence")
def test_a_sequence_gives_each_replica_a_batch(run, name):
    steps = run.steps(name)
    assert len(steps) == 2 * (13 // run.replicas)
    assert all({*map(len, parts)} <= {7, 8} for _, parts in steps[: 13 // run.replicas - 1])
    looks = 6 * len(run.workers)  # to infer the spec, to compare, and for Keras
    assert sum(len(outcome["asked"]) for outcome in run[name]) <= 2 * 13 + looks


@of("custom_loop")
def test_a_custom_loop_may_be_a_graph(run, name):
    assert {outcome["total"] for outcome in run[name]} == {sum(EVERYTHING)}


@of("own_optimizer")
def test_a_models_own_optimizer_resumes(run, name):
    for outcome in run[name]:
        assert outcome["resumed"] == outcome["whole"] != [1, 1, 1, 1, 0]


@of("users_reduce")
def test_a_users_own_reduce_is_unchanged(run, name):
    assert run[name][0]["sums"] == [4 * run.replicas, [run.replicas, 3 * run.replicas]]


def test_workers_that_differ_are_told_how(workers):
    expected = {
        "seed": "worker 0 has `shuffle(seed=0)` where worker 1 has `shuffle(seed=1)`",
        "length": "`take(count=50)` where worker 1 has `take(count=51)`",
        "batch": "`batch(size=12)",
        "shard": "leave the sharding to the strategy",
        "content": "worker 0 has `arrays(records=9",
        "frozen": "Give a seed to that `shuffle`",
        "unbatched": "not batched",
        "small batch": "batch size is 1",
        "small dataset": "length is 1",
    }
    for errors in workers["refusals"]:
        assert {name: text for name, text in expected.items() if text in errors[name]} == expected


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
    assert len(first["refusals"]) == 4
    assert all("Give_the_shuffle_a_seed" in each for each in first["refusals"])
