"""`BackupAndRestore` in one process, where an exception stands for a crash."""

import copy
import functools
import json
import os
import shutil
import signal
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from jobs.models import Batches, arrays, compiled, flat_weights
from support import listed, write_damaged, write_h5

import tfra
from tfra.execute.fingerprint import fingerprint

DATA = Path(__file__).parents[1] / "data"


class CrashError(Exception):
    pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = arrays(20)
    write_h5("data.h5", x=x, y=y)
    handler = signal.getsignal(signal.SIGTERM)
    yield tmp_path / "backup"
    signal.signal(signal.SIGTERM, handler)


def records(path="data.h5"):
    return tfra.HDF5Dataset(path, ("x", "y"))


def shuffled():
    return records().shuffle(seed=0).batch(8)


def crash_at(hook, count):
    calls = []

    def call(*_, **__):
        calls.append(1)
        if len(calls) == count:
            raise CrashError

    return keras.callbacks.LambdaCallback(**{hook: call})


class Script:
    """What a user runs again and again. `steps` gathers all runs' steps."""

    def __init__(self, make=shuffled, save_freq=1, others=list, **options):
        self.make, self.save_freq, self.others = make, save_freq, others
        self.options = {"epochs": 2, "shuffle": False, "verbose": 0} | options
        self.steps, self.history = [], []

    def run(self, *last, backup=True, **settings):
        self.model, log = compiled(tf.distribute.get_strategy(), dropout=0.3, optimizer="adam")
        self.model.dropout.seed_generator.state.assign([5, 0])
        dataset, self.callbacks = self.make(), self.others()
        note = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: self.history.append(logs)
        )
        first = [tfra.BackupAndRestore("backup", self.save_freq, dataset=dataset, **settings)]
        options = {name: v() if callable(v) else v for name, v in self.options.items()}
        try:
            callbacks = [log, note, *first * backup, *self.callbacks, *last]
            self.model.fit(dataset, callbacks=callbacks, **options)
        finally:
            self.steps += log.steps
        return self

    def crash(self, hook="on_train_batch_end", count=1, **settings):
        with pytest.raises(CrashError):
            self.run(crash_at(hook, count), **settings)
        return self

    def outcome(self):
        return self.steps, self.history, flat_weights(self.model).tolist()


@functools.cache
def unbroken(**options):
    return Script(**options).run(backup=False).outcome()


def some_validation():
    return records().shuffle(seed=1).batch(4).take(2)


def noisy(pair, seed):
    return pair[0] + tf.random.stateless_normal([4], seed) * [0, 1, 1, 1], pair[1]


SCRIPTS = {
    "plain": {
        "validation_data": lambda: records().shuffle(seed=1).batch(4),
        "validation_steps": 2,
        "class_weight": {0: 1.0, 1: 2.0},
    },
    "repeat": {
        "make": lambda: records().shuffle(seed=0).random_map(noisy, seed=0).repeat().batch(8),
        "steps_per_epoch": 2,
        "epochs": 3,
    },
    "part of a pass": {
        "make": lambda: records().balance(arrays(20)[1], seed=0).batch(5),
        "steps_per_epoch": 2,
        "epochs": 3,
    },
}


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.slow
def test_a_crash_after_every_step_changes_nothing(name, folder):
    broken = Script(**SCRIPTS[name])
    for _ in range(6):
        broken.crash()
    assert broken.run().outcome() == Script(**SCRIPTS[name]).run(backup=False).outcome()
    assert not folder.exists()


@pytest.mark.parametrize(("save_freq", "steps_lost"), [("epoch", 2), (2, 1), (4, 1)])
def test_it_goes_on_after_the_last_save(save_freq, steps_lost):
    steps, _, weights = Script(save_freq=save_freq).crash(count=5).run().outcome()
    expected, _, expected_weights = unbroken()
    assert steps == expected[:5] + expected[5 - steps_lost :]
    assert weights == expected_weights


@pytest.mark.parametrize(
    "make",
    [
        lambda: records().split([0.5, 0.5], seed=None)[0].shuffle().batch(4),
        lambda: tfra.from_sequence(Batches(8, 20)).shuffle(),
    ],
)
def test_unseeded_orders_come_back(make, folder):
    np.random.seed(None)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        script = Script(make, epochs=3).crash()
        shutil.copytree(folder, "copy")
        first = script.crash(count=3).run().outcome()
        shutil.copytree("copy", folder)
        second = Script(make, epochs=3).run().outcome()
    assert (first[0][1:], first[2]) == (second[0], second[2])
    epochs = [sorted(i for e, (ids,) in first[0] if e == epoch for i in ids) for epoch in range(3)]
    assert epochs[0] == epochs[1] == epochs[2] == sorted(set(epochs[0]))


def test_a_sequence_that_cannot_be_replayed_starts_its_epoch_again():
    def make():
        batches = Batches(8, 20)
        batches.x = np.random.default_rng().permutation(batches.x)
        return tfra.from_sequence(batches)

    script = Script(make).crash()
    with pytest.warns(UserWarning, match="starts again.*not what it was when the backup was made"):
        assert len(script.run().steps) == 1 + 6


def test_what_was_skipped_is_not_read():
    read = []

    class Items(list):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    spec = (tf.TensorSpec([4], tf.float32), tf.TensorSpec([], tf.int64))
    items = Items(zip(*arrays(20), strict=True))
    script = Script(lambda: tfra.from_indexable(items, element_spec=spec).batch(4), epochs=1)
    script.crash(count=3)
    read.clear()
    assert len(script.run().steps) == 5
    assert read == list(range(12, 20))


class Scores(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["score"] = [5, 1, 4, 3, 2, 6, 7, 8][epoch]


def test_callbacks_remember(tmp_path):
    def others():
        watch = {"monitor": "score", "mode": "min"}
        return [
            Scores(),
            keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9),
            keras.callbacks.ModelCheckpoint(
                "{epoch}.weights.h5", save_best_only=True, save_weights_only=True, **watch
            ),
            keras.callbacks.ReduceLROnPlateau(patience=2, **watch),
            keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True, **watch),
        ]

    broken = Script(others=others, epochs=8).crash("on_epoch_end", 2).crash(count=4)
    outcome = broken.crash("on_epoch_end", 2).run().outcome()
    assert sorted(path.name for path in tmp_path.glob("?.*")) == ["1.weights.h5", "2.weights.h5"]
    _, history, weights = unbroken(others=others, epochs=8)
    assert (outcome[1][-1], outcome[2]) == (history[-1], weights)
    assert broken.callbacks[-1].stopped_epoch == 4


def test_a_users_own_callback_remembers_if_it_is_listed():
    class Tally(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.seen = {"steps": [], (1, 2): float("inf"), "array": np.ones(2)}

        def on_train_batch_end(self, batch, logs=None):
            self.seen["steps"].append(batch)

    first, second = Tally(), Tally()
    Script(others=lambda: [first]).crash(count=2, callbacks=[first])
    Script(others=lambda: [second]).run(callbacks=[second])
    np.testing.assert_equal(second.seen, first.seen | {"steps": [0, 1, 2] * 2})
    with pytest.raises(ValueError, match="Tally that `fit` was not given"):
        Script().run(callbacks=[first])


@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_test_begin", "on_epoch_end"])
def test_sigterm_saves_and_exits(hook):
    options = {"save_freq": 1000, "validation_data": some_validation}
    kill = keras.callbacks.LambdaCallback(
        **{hook: lambda *_, **__: os.kill(os.getpid(), signal.SIGTERM)}
    )
    script, before = Script(**options), signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        script.run(kill)
    assert script.run().outcome() == unbroken(**options)
    assert signal.getsignal(signal.SIGTERM) == before


def test_after_an_exception_sigterm_is_no_longer_put_off():
    heard = []
    signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
    Script().crash()
    signal.raise_signal(signal.SIGTERM)
    assert heard == [1]


def test_optimizers_in_a_list_are_saved():
    def model_with_another(steps):
        model, _ = compiled(tf.distribute.get_strategy())
        model.others = [keras.optimizers.SGD()]
        model.others[0].iterations.assign(steps)
        backup = tfra.BackupAndRestore("backup", delete_checkpoint=False, dataset=data)
        model.fit(data, callbacks=[backup], shuffle=False, verbose=0)
        return model

    data = shuffled()
    model_with_another(7)
    assert model_with_another(0).others[0].iterations == 7


def test_files_may_move():
    script = Script().crash()
    shutil.move("data.h5", "moved.h5")
    script.make = lambda: records("moved.h5").shuffle(seed=0).batch(8)
    assert len(script.run().steps) == 6


def test_other_data_or_another_model_is_refused_and_the_backup_kept():
    Script().crash()
    x, y = arrays(20)
    write_h5("other.h5", x=x, y=1 - y)
    others = {
        r"has `shuffle\(seed=0\)` where the dataset has `shuffle\(seed=1\)`": Script(
            lambda: records().shuffle(seed=1).batch(8)
        ),
        r"`batch\(size=4": Script(lambda: records().shuffle(seed=0).batch(4)),
        "records=20, .* content": Script(lambda: records("other.h5").shuffle(seed=0).batch(8)),
        "steps_per_epoch=None": Script(steps_per_epoch=2),
    }
    for message, script in others.items():
        with pytest.raises(ValueError, match=message):
            script.run()
    model, _ = compiled(tf.distribute.get_strategy(), optimizer="sgd")
    with pytest.raises(ValueError, match="Build and compile the model as before"):
        model.fit(data := shuffled(), callbacks=[tfra.BackupAndRestore("backup", dataset=data)])
    assert len(Script().run().steps) == 5


@pytest.mark.parametrize("given", [lambda d: shuffled(), lambda d: d.skip(1), lambda d: d.cache()])
def test_fit_must_read_the_dataset(given):
    model, _ = compiled(tf.distribute.get_strategy())
    data = shuffled()
    with pytest.raises(ValueError, match="`fit` is not reading the `dataset`"):
        model.fit(given(data), callbacks=[tfra.BackupAndRestore("backup", dataset=data)])


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="from_dataset"):
        tfra.BackupAndRestore("backup", dataset=tf.data.Dataset.range(3))
    with pytest.raises(ValueError, match="at least 1"):
        tfra.BackupAndRestore("backup", 0, dataset=shuffled())
    with pytest.raises(ValueError, match="atomic rename"):
        tfra.BackupAndRestore("memory://backup", dataset=shuffled())


def test_a_damaged_save_gives_way_to_the_one_before(folder):
    Script().crash(count=3, double_checkpoint=True)
    older, newer = sorted(folder.iterdir())
    (newer / "arrays.npz").write_bytes((newer / "arrays.npz").read_bytes()[:100])
    with pytest.warns(UserWarning, match=f"is damaged.*Going on from .*{older.name}"):
        assert Script().crash().steps[0][0] == 0
    next(folder.glob("*/state.json")).write_text("")
    with pytest.raises(ValueError, match="Delete it to start from the beginning"):
        Script().run()


def test_saves_of_a_later_version_or_of_keras_are_refused(folder):
    Script().crash()
    (state,) = folder.glob("*/state.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        Script().run()
    shutil.rmtree(state.parent)
    (folder / "training_metadata.json").write_text("{}")
    with pytest.raises(ValueError, match="Keras's own callback"):
        Script().run()


def test_a_fingerprint_of_a_later_release_is_refused(folder):
    Script().crash()
    (path,) = folder.glob("*/state.json")
    state = json.loads(path.read_text())
    state["position"]["fingerprint"] += 1
    path.write_text(json.dumps(state))
    with pytest.raises(ValueError, match="you must upgrade tfra"):
        Script().run()


def test_what_a_crash_left_half_written_is_removed(folder):
    (folder / ".tfra-half").mkdir(parents=True)
    (folder / ".tfra-half" / "state.json").touch()
    (folder / ".tfra-mark").touch()
    Script().crash()
    assert [path.name for path in folder.iterdir()] == ["save-000001"]


def test_a_new_batch_size_goes_on_within_a_repetition():
    def fit(size, epochs):
        model, log = compiled(tf.distribute.get_strategy())
        train = records().shuffle(seed=0).batch(size).repeat()
        backup = tfra.BackupAndRestore("backup", delete_checkpoint=False, dataset=train)
        model.fit(train, epochs=epochs, steps_per_epoch=3, callbacks=[log, backup], verbose=0)
        return [number for _, parts in log.steps for number in parts[0]]

    order = listed(tfra.Dataset.range(20).shuffle(seed=0).repeat(2))
    assert fit(10, 1) == order[:30]
    assert fit(2, 2) == order[30:36]


def test_a_fingerprint_tells_how_patches_are_cut():
    def lines(size):
        images = tfra.from_tensor_slices(np.zeros((2, 8, 8)))
        return fingerprint(images.patches((size, size))._plan)[-1]

    assert "edges" in lines(3) and "edges" not in lines(4)


def test_a_fingerprint_tells_runs_of_windows_apart():
    def lines(cut):
        return fingerprint(records().sliding_windows(2, within=np.arange(20) < cut)._plan)

    assert lines(5) == lines(5) != lines(6)


def test_only_saves_are_deleted_and_a_kept_one_trains_on(folder):
    folder.mkdir()
    (folder / "notes.txt").touch()
    script = Script(save_freq="epoch", epochs=1).run(delete_checkpoint=False)
    script.options["epochs"] = 2
    assert script.run().outcome() == unbroken()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert script.model.fit(shuffled(), shuffle=False, verbose=0).epoch == [0]


def every_transform():
    """Whose descriptions are part of the format."""
    labels = np.arange(20) % 2
    first, second = records().select(np.arange(20)[::-1]).split([0.5, 0.5], stratify=labels)
    windows = tfra.from_tensor_slices(arrays(11)).sliding_windows(2).map(lambda x, y: (x[0], y[0]))
    paired = tfra.zip(windows, first.balance(labels[:10], seed=0)).map(lambda _, other: other)
    mixed = tfra.mix([paired, second.split([0.5, 0.5])[0].repeat(2)], [1, 1], seed=0)
    joined = mixed.shard(2, 1).concatenate(records().shuffle(seed=0).at_epoch(1).skip(3).take(9))
    return joined.random_map(noisy, seed=0).padded_batch(8)


def test_a_backup_of_format_1_still_resumes(folder):
    shutil.copytree(DATA / "backup-1", folder)
    with pytest.warns(UserWarning, match="parts of an earlier release"):
        steps, _, weights = Script(every_transform).run().outcome()
    released = json.loads((DATA / "backup-1.json").read_text())
    assert json.loads(json.dumps(steps)) == released["steps"]
    np.testing.assert_allclose(weights, released["weights"], atol=1e-5)


@pytest.mark.parametrize("leave_out", [lambda d: d.select(np.arange(20) != 7), lambda d: d.skip(8)])
def test_a_damaged_record_that_is_left_out_stops_nothing(leave_out, tmp_path):
    def make():
        kept = leave_out(tfra.TFRecordDataset("a.tfrecord"))
        return kept.map(lambda r: (tf.fill([4], tf.strings.to_number(r) / 128), 1)).batch(8)

    write_damaged(tmp_path / "a.tfrecord", 20, bad=7)
    script = Script(make).crash().run()
    assert {i for _, (ids,) in script.steps for i in ids} >= set(range(8, 20))


def test_the_fingerprint_holds_only_what_is_selected_and_no_guess():
    def lines(x, record_bytes=None):
        data = tfra.HDF5Dataset(write_h5(f"{x.sum()}.h5", x=x), "x")
        data._reader.record_bytes = record_bytes or data._reader.record_bytes
        return fingerprint(data._plan), fingerprint(data.map(abs).select([1, 2])._plan)

    whole, selected = lines(np.arange(5000))
    assert lines(np.arange(5000), record_bytes=10**6) == (whole, selected)
    for changed, same in ((3, True), (2, False)):
        other = lines(np.arange(5000) * (np.arange(5000) != changed))
        assert other[0] != whole and (other[1] == selected) == same


def test_the_fingerprint_is_frozen():
    assert fingerprint(every_transform()._plan) == json.loads(
        (DATA / "fingerprint-2.json").read_text()
    )


class StopsLate(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        self.model.stop_training = epoch == 1


@pytest.mark.parametrize(
    "stopper", [lambda: keras.callbacks.EarlyStopping("loss", 1.0, patience=1), StopsLate]
)
def test_a_run_that_stopped_early_stays_stopped(stopper):
    script = Script(save_freq=1000, others=lambda: [stopper()], epochs=20)
    weights = script.run(delete_checkpoint=False).outcome()[2]
    for _ in range(2):
        with pytest.warns(UserWarning, match="stopped early, after epoch 2"):
            assert script.run(delete_checkpoint=False).outcome()[2] == weights
    assert len(script.steps) == 6
    script.options["epochs"], script.others = 21, lambda: [crash_at("on_train_batch_end", 1)]
    script.crash()
    assert script.steps[-1][0] == 2


def test_the_folder_may_be_removed_in_mid_fit(folder):
    remove = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: shutil.rmtree(folder))
    assert len(Script().run(remove).steps) == 6


@pytest.mark.parametrize(("endless", "save_freq"), [(False, 1), (True, "epoch")])
def test_a_new_batch_size_at_an_epochs_end(endless, save_freq):
    def fit(size, epochs, crash=()):
        model, log = compiled(tf.distribute.get_strategy())
        data = records().shuffle(seed=0).repeat(None if endless else 1).batch(size, True)
        train = data.map(lambda x, y: (x, y))
        backup = tfra.BackupAndRestore(
            "backup", 1 if crash else save_freq, False, False, dataset=train
        )
        steps = {"steps_per_epoch": 20 // size} if endless else {}
        model.fit(train, epochs=epochs, callbacks=[log, backup, *crash], verbose=0, **steps)
        return [number for _, parts in log.steps for number in parts[0]]

    fit(10, 1)
    assert fit(4, 2) == list(map(int, tfra.Dataset.range(20).shuffle(seed=0).at_epoch(1)))
    with pytest.raises(CrashError):
        fit(4, 3, [crash_at("on_train_batch_end", 2)])
    with pytest.raises(ValueError, match=r"batch\(size=4"):
        fit(2, 3)


def all_but_one(x, _):
    return x[0] != 3 / 128


def spread(x, y):
    return tf.data.Dataset.from_tensors((x, y)).repeat(1 + y)


def jittered(x, y):
    return x + tf.random.normal([4]) * [0, 1, 1, 1], y


STREAMS = {
    "filter": lambda d: d.filter(lambda *_: tf.random.uniform([]) < 0.8).ignore_errors().batch(8),
    "buffer": lambda d: (
        d.batch(3).rebatch(3).unbatch().flat_map(spread).shuffle(6).map(jittered).batch(10)
    ),
    "groups": lambda d: d.group_by_window(lambda _, y: y, lambda _, each: each.batch(6), 6),
    "sampled": lambda d: d.sample_from_datasets([d, d.filter(all_but_one)]).batch(12),
}


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.slow
def test_a_stream_resumes_after_any_step(name, endless):
    def make():
        keras.utils.set_random_seed(0)
        data = records().shuffle(seed=0)
        return STREAMS[name](data.repeat() if endless else data)

    options = {"make": make, "epochs": 3} | ({"steps_per_epoch": 3} if endless else {})
    broken = Script(**options).crash(count=2).crash().crash(count=3)
    assert broken.run().outcome() == Script(**options).run(backup=False).outcome()


@pytest.mark.parametrize("is_usable", [True, False])
def test_an_endless_stream_is_not_replayed_from_its_start(is_usable, monkeypatch):
    read = []

    def make():
        def note(x, y):
            return tf.ensure_shape(
                tf.numpy_function(lambda x: read.append(1) or x, [x], x.dtype), [4]
            ), y

        return STREAMS["groups"](records().shuffle(seed=0).repeat().map(note))

    script = Script(make, 50, steps_per_epoch=52, epochs=1).crash(count=51)
    read.clear()
    if not is_usable:
        monkeypatch.setattr(tfra, "__version__", "another")
    steps = script.run().steps
    assert steps[50] == steps[51] and len(steps) == 53
    assert len(read) < 80 if is_usable else len(read) > 300


def test_the_history_has_every_epoch():
    def schedule():
        return [keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (1 + epoch))]

    whole = Script(others=schedule, epochs=3).run(backup=False).model.history
    script = Script(others=schedule, epochs=3, save_freq="epoch").crash(count=7)
    for _ in range(2):  # The second run has nothing left to train.
        history = script.run(delete_checkpoint=False).model.history
        assert (history.epoch, history.history) == (whole.epoch, whole.history)


def test_each_trial_of_a_tuner_has_its_own_backup(folder):
    keras_tuner = pytest.importorskip("keras_tuner")
    data, steps = shuffled(), []

    def build(choices):
        model = keras.Sequential([keras.layers.Dense(1, choices.Choice("f", ["relu", "tanh"]))])
        model.compile("sgd", "mse")
        return model

    class Crash(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            steps.append(batch)
            if len(steps) == 2:
                raise CrashError

    stop = keras.callbacks.EarlyStopping("loss")
    backup = tfra.BackupAndRestore(folder, 1, dataset=data, callbacks=[stop])
    copied = copy.deepcopy([backup, stop])
    assert copied[0]._others == [copied[1]] != [stop]
    tuner = keras_tuner.GridSearch(build, "loss", max_retries_per_trial=1, directory="tuner")
    tuner.search(data, callbacks=[backup, stop, Crash()], shuffle=False, verbose=0)
    assert steps == [0, 1, 2] * 2
    assert [each.status for each in tuner.oracle.trials.values()] == ["COMPLETED"] * 2


def test_a_frozen_split_of_names_with_no_seed_says_so_at_once():
    def make(seed):
        names = tfra.list_files("*.h5", shuffle=False).shuffle(3, seed, False).skip(1)
        return tfra.HDF5Dataset(names, ("x", "y")).shuffle().batch(8)

    for name in "ab":
        shutil.copy("data.h5", f"{name}.h5")
    tf.random.set_seed(None)
    with pytest.raises(ValueError, match="Give a seed to that `shuffle`"):
        Script(lambda: make(None)).run()
    assert len(Script(lambda: make(0)).crash().run().steps) == 10


def test_a_random_op_with_no_stateless_twin_is_refused():
    def sampled(x, y):
        negatives = tf.random.uniform_candidate_sampler(y[:, None], 1, 1, True, 2, seed=1)[0]
        return x + 0 * tf.cast(negatives, tf.float32), y

    with pytest.raises(TypeError, match=r"map\(sampled\)` has a random op.*`random_map`"):
        Script(lambda: shuffled().map(sampled)).run()


def test_a_keras_whose_names_have_moved_gets_one_clear_error(monkeypatch):
    def forget(self, logs=None):
        del self.model._initial_epoch

    train, (model, _) = shuffled(), compiled(tf.distribute.get_strategy())
    callbacks = [keras.callbacks.Callback(), tfra.BackupAndRestore("backup", dataset=train)]
    monkeypatch.setattr(callbacks[0], "on_train_begin", forget.__get__(callbacks[0]))
    with pytest.raises(RuntimeError, match=r"_initial_epoch`, which Keras 3.* does not have"):
        model.fit(train, callbacks=callbacks, verbose=0)
