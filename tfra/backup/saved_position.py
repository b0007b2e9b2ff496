"""The place in the data, as a backup stores it. docs/formats.md defines each field."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

from tfra.common.types import Json
from tfra.plan.arrangements import State

RandomStates = list[dict[str, Json]]


class FirstItem(NamedTuple):
    """Of a source that is a Keras sequence. It shows whether a restart has the same order."""

    start_is_seeded: bool
    digest: str | None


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
    probes: list[FirstItem]
    replicas: int
    joined: list[bool] | int
    steps_per_epoch: int | None
    steps_per_execution: int

    @classmethod
    def from_json(cls, saved: dict[str, Json]) -> SavedPosition:
        """It leaves out what a later release has added."""
        names = {known.name for known in dataclasses.fields(cls)}
        fields = {name: value for name, value in saved.items() if name in names}
        fields["probes"] = [FirstItem(*probe) for probe in saved["probes"]]
        return cls(**fields)

    def to_json(self) -> dict[str, Json]:
        return dict(vars(self))
