"""What training and serving have in common: the wait for devices, and the record they leave."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kelisim.engine.pace import Times
from kelisim.engine.playback import Engine, Program, Signal, Stream
from kelisim.run.outcome import Outcome
from kelisim.studies.lifetime.plan import Failures, Workload
from kelisim.studies.lifetime.pool import Claim, Pool


class World(NamedTuple):
    engine: Engine
    pool: Pool
    failures: Failures
    life_s: float
    seed: int


class Done(NamedTuple):
    """From the system's first day until each of some times."""

    busy_s: Times
    """The time at full power that its work adds up to."""
    tokens: Times


class Tenant(ABC):
    """One workload in one life."""

    def __init__(self, world: World, workload: Workload, outcome: Outcome) -> None:
        assert workload.devices
        self.world, self.workload, self.outcome = world, workload, outcome
        self.devices = workload.devices
        self.queued_s = self.start_s = self.end_s = world.life_s
        self.failures = 0
        self._stream = Stream(world.engine, workload.name)
        self._wake, self._ended = Signal(world.engine), Signal(world.engine)
        self._gone = False
        # Its own draws, so that adding a workload to a plan leaves the others' luck alone.
        self._random = random.Random(f"{world.seed}:{workload.name}")

    @property
    def held_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def copies(self) -> float:
        """Of the scenario that was played."""
        return self.devices / self.outcome.scenario.system.devices

    @property
    def mtbf_s(self) -> float:
        return self.world.failures.mtbf / self.devices

    def begin(self, before: Sequence["Tenant"]) -> None:
        self.world.engine.start(self._stream, self._live(before))

    @abstractmethod
    def done_by(self, time_s: Times) -> Done: ...

    def done_in_all(self) -> tuple[float, float]:
        busy_s, tokens = self.done_by(np.array([self.world.life_s]))
        return float(busy_s[0]), float(tokens[0])

    @abstractmethod
    def _run(self) -> Program:
        """From `start_s` until `end_s`, which it may bring forward."""

    def _live(self, before: Sequence["Tenant"]) -> Program:
        engine, pool, _, life_s, _ = self.world
        yield self._stream.rest(self.workload.start)
        for other in before:
            if not other._gone:
                yield self._stream.rest(life_s, other._ended)
            if not other._gone:
                return
        self.queued_s = engine.now_s
        place = Claim(self, self.devices, self._wake.fire)
        pool.queue(place)
        if place.missing:
            yield self._stream.rest(life_s, self._wake)
        if place.missing:
            return
        self.start_s = engine.now_s
        self.end_s = min(life_s, self.start_s + (self.workload.duration or math.inf))
        yield from self._run()
        if self.end_s < life_s:
            self._gone = True
            pool.leave(self, self.devices)
            self._ended.fire()

    def _next_failure_s(self, from_s: float) -> float:
        return from_s - self.mtbf_s * math.log(1 - self._random.random())

    def _needs_repair(self) -> bool:
        return self._random.random() < self.world.failures.hardware_share
