"""`tfra.BackupAndRestore`."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from typing import Any

import keras

from tfra.api.arguments import integer
from tfra.backup import snapshot, stream_checkpoints, torch_generators
from tfra.backup.position import Position, feed_plan, require_replayable
from tfra.backup.saves import Save, Saves
from tfra.backup.termination import EXIT_CODE, Termination
from tfra.common.messages import warn
from tfra.distribution.processes import cluster_of
from tfra.storage.remote.urls import is_url

Logs = dict[str, Any] | None

_ALWAYS_SAVED = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ReduceLROnPlateau,
)


class BackupAndRestore(keras.callbacks.BackupAndRestore):
    """Keras's callback, but the same script, run again, goes on at the step after the last save.

        train = data.shuffle().batch(256)
        backup = tfra.BackupAndRestore("backup", save_freq=1000, dataset=train)
        model.fit(train, epochs=10, callbacks=[backup])

    On SIGTERM, all workers save at the same step and exit.

    Args:
        backup_dir: A folder for this one call of `fit`. Workers may share it.
        save_freq: "epoch", or a number of steps.
        double_checkpoint: Keeps the save before the last too. Saves are atomic either way.
        delete_checkpoint: Deletes the saves when `fit` ends.
        dataset: The dataset that `fit` is given.
        callbacks: Others of `fit`'s callbacks whose state is saved too. `EarlyStopping`,
            `ModelCheckpoint` and `ReduceLROnPlateau` need not be listed.
    """

    def __init__(
        self,
        backup_dir: str | os.PathLike[str],
        save_freq: str | int = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
        *,
        dataset: Any,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> None:
        require_replayable(feed_plan(dataset))
        if backup_dir and is_url(backup_dir := os.fsdecode(backup_dir)):
            raise ValueError(f"{backup_dir}: a save needs an atomic rename. Use a mounted folder.")
        if not isinstance(save_freq, str):
            save_freq = integer(save_freq, "save_freq", least=1)
        super().__init__(backup_dir, save_freq, double_checkpoint, delete_checkpoint)
        self._dataset = dataset
        self._others = keras.tree.flatten(callbacks)

    def __deepcopy__(self, memo: dict[int, Any]) -> BackupAndRestore:
        """The copy has the same dataset, which is the one that `fit` will be given."""
        memo[id(self)] = other = copy.copy(self)
        other._others = copy.deepcopy(self._others, memo)
        return other

    def on_train_begin(self, logs: Logs = None) -> None:
        _BackupOfOneFit(self).start()

    # That callback does the rest, since it has to come after the callbacks that it saves.

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        pass

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        pass

    def on_train_end(self, logs: Logs = None) -> None:
        pass


class _BackupOfOneFit(keras.callbacks.Callback):
    """Saves and restores one call of `fit`."""

    def __init__(self, backup: BackupAndRestore) -> None:
        super().__init__()
        model = backup.model
        self.set_model(model)
        self._backup = backup
        self._cluster = cluster_of(model)
        replicas = self._cluster.replicas
        self._position = Position(backup._dataset, replicas, model.steps_per_execution)
        callbacks = self._position.fit.callbacks
        self._others = _saved_callbacks(backup._others, callbacks)
        self._history = next(
            callback for callback in callbacks if isinstance(callback, keras.callbacks.History)
        )
        self._epoch_logs: tuple[int, dict[str, Any]] | None = None
        self._folder = os.path.join(backup.backup_dir, *_trials_of(callbacks))
        self._saves = Saves(self._folder, 1 + bool(backup.double_checkpoint), self._cluster)
        self._is_due = False
        self._saved_at: int | None = None
        self._resumed: Save | None = None
        self._logs: dict[str, Any] = {}
        self._before_validation: Save | None = None
        self._stopped_of: int | None = None  # the `epochs` of a run that stopped before them

    def start(self) -> None:
        if save := self._saves.newest():
            self._resume(save)
        else:
            self._position.start()
        fit = self._position.fit
        before_all = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: self._after_train_begin(),
            on_epoch_end=lambda epoch, logs: logs.update(self._logs | logs),  # had no step left
            on_train_end=lambda logs: self._after_train_begin(),
        )
        place = 1 + max(map(fit.callbacks.index, [self._backup, *self._others]))
        after_all = keras.callbacks.LambdaCallback(on_epoch_end=self._after_epoch_end)
        earlier = fit.callbacks[:place]
        later = fit.callbacks[place:]
        fit.call_in_order([before_all, *earlier, self, *later, after_all])
        self._termination = Termination(fit.is_running)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._position.epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        every = self._backup.save_freq
        before = self._position.steps_done
        self._position.note_step(batch + 1)
        self._logs = dict(logs or {})
        self._save_if(every != "epoch" and self._position.steps_done // every > before // every)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._before_validation = self._progress()  # which resets the metrics

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._save_if(False)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._position.note_epoch_end()
        self._before_validation = None
        self._logs = {}
        self._epoch_logs = epoch, dict(logs or {})
        # Callbacks change here, and a best model on disk must not be newer than their state.
        is_due = self._backup.save_freq == "epoch" or bool(self._others)
        # A save after the last step is made again, since only this one takes a new batch size.
        self._save_if(self._stops() or is_due or self._saved_at == self._position.steps_done)

    def _after_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        """A later callback may have added to the logs, as a schedule does."""
        has_more = self._epoch_logs is not None and logs.keys() != self._epoch_logs[1].keys()
        self._epoch_logs = None
        if has_more and self._saved_at == self._position.steps_done:
            self._saves.add(self._snapshot())

    def on_train_end(self, logs: Logs = None) -> None:
        if self._backup.delete_checkpoint:
            self._saves.delete()
        elif not self._stopped_of and self._stops():  # A later callback asked for it.
            self._saves.add(self._snapshot())
        self._termination.release()
        self._position.fit.close()

    def _stops(self) -> bool:
        if self._cluster.any(self.model.stop_training):
            self._stopped_of = self._backup.params["epochs"]
        return bool(self._stopped_of)

    def _save_if(self, due: bool) -> None:
        self._is_due |= due
        if not self._position.fit.can_resume_after(self._position.step):
            return
        due = self._is_due
        self._is_due = False
        stopping = self._cluster.any(self._termination.asked)
        if due or stopping:
            self._saves.add(self._snapshot())
            self._saved_at = self._position.steps_done
        if stopping:
            self._termination.release()
            raise SystemExit(EXIT_CODE)

    def _progress(self) -> Save:
        metrics = snapshot.metric_variables(self.model) if self._position.step else {}
        arrays = snapshot.read(metrics, self._cluster) | torch_generators.read()
        return Save({"position": self._position.to_json()}, arrays)

    def _snapshot(self) -> Save:
        progress = self._before_validation or self._progress()
        variables = snapshot.lasting_variables(self.model)
        arrays = progress.arrays | snapshot.read(variables, self._cluster)
        arrays |= self._position.arrays()
        others = {
            "history": snapshot.history_state(self._history, self._epoch_logs, arrays),
            "callbacks": snapshot.callback_states(self._others, arrays),
            "logs": snapshot.encoded(self._logs, arrays),
            "stopped_of": self._stopped_of,
        }
        return Save(progress.state | others, arrays)

    def _resume(self, save: Save) -> None:
        folder = self._folder
        position = save.state["position"]
        self._position.resume(position, save.arrays, folder, lambda: self._enter_epoch(save))
        others = "metrics.", "values.", stream_checkpoints.PREFIX, torch_generators.PREFIX
        stored = {name: array for name, array in save.arrays.items() if not name.startswith(others)}
        # Under a strategy Keras has made them already, but for optimizers of the model's own.
        unmade = snapshot.misfit(snapshot.lasting_variables(self.model), stored)
        if unmade or not self._position.is_distributed:
            snapshot.create_variables(self.model, self._position.sample())
        if problem := snapshot.misfit(snapshot.lasting_variables(self.model), stored):
            self._position.fit.start_at_epoch(None)
            raise ValueError(
                f"{folder}: cannot resume, because {problem}. Build and compile the model as "
                "before, or delete the folder to start from the beginning."
            )
        snapshot.assign(snapshot.lasting_variables(self.model), save.arrays, self._cluster)
        self._resumed = save
        epochs = self._backup.params["epochs"]
        # Release 0.1 did not note a stop, but saved the callback that did.
        noted = any(saved.get("stopped_epoch") for saved in save.state["callbacks"].values())
        if epochs <= (save.state.get("stopped_of", noted and epochs) or 0):
            warn(
                f"{folder}: this run stopped early, after epoch {self._position.epoch}, so nothing "
                "is left to train. To go on, raise `epochs`; to start again, delete the folder."
            )
            self._stopped_of = epochs
            self._position.fit.start_at_epoch(epochs)

    def _after_train_begin(self) -> None:
        """In which callbacks forget their state."""
        if save := self._resumed:
            snapshot.restore_callbacks(self._others, save.state["callbacks"], save.arrays)
            torch_generators.assign(save.arrays)
            if history := save.state.get("history"):
                self._history.epoch, self._history.history = snapshot.decoded(history, save.arrays)
            self._position.fit.start_at_epoch(None)  # or a later `fit` would start there too
        self._resumed = None

    def _enter_epoch(self, save: Save) -> None:
        """In the middle of an epoch, undoes `on_epoch_begin`, which the save already includes."""
        if not self._position.step:
            return
        snapshot.assign(snapshot.lasting_variables(self.model), save.arrays, self._cluster)
        snapshot.restore_callbacks(self._others, save.state["callbacks"], save.arrays)
        torch_generators.assign(save.arrays)
        metrics = snapshot.metric_variables(self.model)
        stored = {name: array for name, array in save.arrays.items() if name.startswith("metrics.")}
        if problem := snapshot.misfit(metrics, stored):
            warn(f"This epoch's metrics cover only the steps from here on, because {problem}.")
            return
        snapshot.assign(metrics, stored, self._cluster)
        self._logs = snapshot.decoded(save.state["logs"], save.arrays)


def _saved_callbacks(
    listed: list[keras.callbacks.Callback], in_fit: list[keras.callbacks.Callback]
) -> list[keras.callbacks.Callback]:
    """On all workers but one, a logger's copy stands in for it."""
    originals = [getattr(candidate, "tfra_original", candidate) for candidate in in_fit]
    for callback in listed:
        if callback not in originals:
            raise ValueError(
                f"tfra.BackupAndRestore's `callbacks` has a {type(callback).__name__} that `fit` "
                "was not given. Pass it to both."
            )
    return [
        candidate
        for candidate, original in zip(in_fit, originals, strict=True)
        if not isinstance(candidate, BackupAndRestore)
        and (original in listed or isinstance(candidate, _ALWAYS_SAVED))
    ]


def _trials_of(callbacks: list[keras.callbacks.Callback]) -> list[str]:
    """KerasTuner copies the callback for every trial, and none must resume another's model."""
    trials = (getattr(callback, "trial", None) for callback in callbacks)
    return [f"trial-{trial.trial_id}" for trial in trials if trial and hasattr(trial, "trial_id")]
