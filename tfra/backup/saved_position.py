"""The place in the data, as a backup stores it. docs/formats.md defines each field."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from tfra.plan.arrangements import State

RandomStates = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class SavedPosition:
    """A field with a default is one that the backups of earlier releases lack."""

    epoch: int
    step: int
    steps_done: int
    steps_a_pass: int | None = None
    records: int  # of the current pass
    data_epochs: list[int]
    draw_epochs: list[int] = field(default_factory=list)
    dataset: list[str]  # the lines of the fingerprint
    fingerprint: int = 1  # their version
    random: RandomStates
    draws: RandomStates = field(default_factory=list)
    validation_random: RandomStates
    validation_draws: RandomStates = field(default_factory=list)
    arrangements: list[State] = field(default_factory=list)
    validation_arrangements: list[State] = field(default_factory=list)
    probes: list[Any]
    replicas: int
    joined: list[bool] | int
    steps_per_epoch: int | None
    steps_per_execution: int

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> SavedPosition:
        """It leaves out what a later release has added."""
        names = {known.name for known in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in saved.items() if name in names})

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))
