"""One process's part of each batch, where Keras and not a strategy does the distributing."""

from __future__ import annotations

from dataclasses import dataclass

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Aligned, Node


@dataclass(frozen=True, eq=False, repr=False)
class Part(Aligned):
    """`child` is `whole`, split among the processes."""

    whole: Node
    index: int

    def identity(self) -> None:
        return None

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        return Request(asked.position, asked.epoch_offset, asked.part * 0 + self.index)
