"""Trains on several workers: those of TF_CONFIG, or else two that it starts on this machine."""

from __future__ import annotations

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time

from common import argument_parser, build_model, data_file, epochs_for, load

import tfra

BATCH_A_REPLICA = 16


def train(options: argparse.Namespace) -> None:
    strategy = tfra.MultiWorkerMirroredStrategy()
    with data_file(options) as path:
        data, classes = load(path, options)
        training, validation = data.split([0.85, 0.15], seed=0)
        size = BATCH_A_REPLICA * strategy.num_replicas_in_sync
        batches = training.shuffle().batch(size)
        with strategy.scope():
            model = build_model(tuple(data.element_spec[0].shape), classes)
        epochs = epochs_for(options, batches)
        history = model.fit(
            batches,
            epochs=epochs,
            validation_data=validation.batch(size),
            validation_freq=epochs,
            shuffle=False,
            verbose=0,
        )
    resolver, accuracy = strategy.cluster_resolver, history.history["val_accuracy"][-1]
    print(f"{resolver.task_type} {resolver.task_id}: validation accuracy {accuracy:.1%}")


def start_two_workers() -> None:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (a, b)]}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers end too
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        settings = os.environ | {"TF_CONFIG": config, "CUDA_VISIBLE_DEVICES": ""}
        workers.append(subprocess.Popen([sys.executable, *sys.argv], env=settings))
    try:
        # If one fails, the other would wait for it for ever.
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.2)
    finally:
        for worker in workers:
            worker.kill()
    if any(codes):
        raise SystemExit("A worker failed. Its error comes before this line.")


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    if "TF_CONFIG" in os.environ:
        train(arguments)
    else:
        start_two_workers()
