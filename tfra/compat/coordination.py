"""Flags in TensorFlow's coordination service, which the chief runs for all workers."""

from __future__ import annotations

from tensorflow.python.eager import context


def raise_flag(name: str) -> None:
    context.context().set_config_key_value(name, "raised")


def wait_for_flag(name: str, seconds: float) -> None:
    """It is an OpError if the time runs out, or if the service has gone."""
    context.context().get_config_key_value(name, timeout_in_ms=max(1, int(1000 * seconds)))
