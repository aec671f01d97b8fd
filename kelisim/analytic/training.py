"""One training job by the closed forms, its imperfect machine included."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kelisim.analytic import inputs
from kelisim.analytic.memory import peak_bytes
from kelisim.analytic.numbers import FORWARD, KEYS, Plan, State, Work
from kelisim.analytic.step import step_time
from kelisim.mapping.layout import Layout


class TrainingEstimate(NamedTuple):
    total_s: float
    breakdown_s: dict[str, float]
    """Only the keys that have a formula."""


def estimate_time(layout: Layout) -> TrainingEstimate:
    plan, work, state = inputs.plan_of(layout), inputs.work_of(layout), inputs.state_of(layout)
    total, parts = step_time(plan, work, state)
    healthy_s = float(total)
    seconds = {key: float(value) for key, value in parts.items()}
    # The parts are estimates of their own, so with no bubble they may overshoot the total a little.
    waiting = [key for key in ("exposed_pp", "exposed_dp", "offload") if seconds[key]]
    for key in waiting:
        seconds[key] -= min(seconds[key], max(0.0, sum(seconds.values()) - healthy_s))
    total_s = max(healthy_s, sum(seconds.values()))
    seconds["bubble"] = total_s - sum(seconds.values())
    seconds["straggler"] = max(0.0, max(_slowed_s(layout, plan, state), default=0) - healthy_s)
    seconds["host"] += (paused_s := _paused_s(layout, plan, work, state) - healthy_s)
    return TrainingEstimate(total_s + seconds["straggler"] + paused_s, seconds)


def estimate_memory(layout: Layout) -> dict[str, list[float]]:
    """Bytes by kind, for each pipeline rank."""
    plan, microbatches = inputs.plan_of(layout), np.array(float(layout.microbatches))
    kinds = peak_bytes(plan, inputs.sizes_of(layout), microbatches)
    return {kind: sizes.tolist() for kind, sizes in kinds.items()}


def _slowed_s(layout: Layout, plan: Plan, state: State) -> Iterator[float]:
    """The step of each replica that has a straggler. Jitter slows all by its expected worst."""
    system, parallel = layout.machine.scenario.system, layout.parallel
    lockstep = layout.machine.grid.lockstep
    jitter = 1 + system.jitter * sum(1 / k for k in range(1, lockstep + 1))
    replicas: dict[int, list[float]] = {-1: [jitter] * parallel.pp} if system.jitter else {}
    for straggler in system.stragglers:
        rank, replica, _, _ = np.argwhere(layout.machine.grid.ranks == straggler.rank)[0]
        tied = replica * parallel.tp * parallel.cp // lockstep
        slowdowns = replicas.setdefault(tied, [jitter] * parallel.pp)
        slowdowns[rank] = max(slowdowns[rank], jitter * straggler.slowdown)
    for slowdowns in replicas.values():
        yield float(step_time(plan, inputs.work_of(layout, slowdowns), state).total_s)


def _paused_s(layout: Layout, plan: Plan, work: Work, state: State) -> float:
    """The step with host pauses: the first delays it whole, and the rest lengthen forwards."""
    pauses = layout.machine.scenario.system.host_pauses
    unit_s = np.broadcast_to(work.unit_s, (layout.parallel.pp, *work.unit_s.shape[1:])).copy()
    units = plan.counts.sum(axis=(1, 2))
    for pause in pauses:
        more = (layout.microbatches - 1) // pause.every if pause.every else 0
        stages = layout.machine.grid.ranks.reshape(len(units), -1)
        paused = np.ones(len(units)) if pause.rank is None else (stages == pause.rank).any(axis=1)
        each_s = pause.duration * more / layout.microbatches * paused / units
        unit_s[:, FORWARD, :, KEYS.index("host")] += each_s[:, None]
    first_s = sum(pause.duration for pause in pauses)
    return first_s + float(step_time(plan, work._replace(unit_s=unit_s), state).total_s)
