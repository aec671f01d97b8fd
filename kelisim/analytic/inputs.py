"""The numbers that the closed forms take, from a job's layout and single costs."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from kelisim.analytic.memory import Sizes
from kelisim.analytic.numbers import KEYS, Plan, State, Work
from kelisim.analytic.pipeline import Array
from kelisim.mapping.grid import Group, traffic_kind
from kelisim.mapping.layout import OPTIMIZER_PIECES, Layout, Part, optimizer_call
from kelisim.mapping.machine import Machine
from kelisim.mapping.units import Unit
from kelisim.mapping.work import Block, Collective, paired
from kelisim.network.collectives import CollectiveOp


def nearest_schedule(layout: Layout) -> str:
    """A user's own schedule is estimated as the built-in one that places its stages alike."""
    if isinstance(layout.training.schedule, str):
        return layout.training.schedule
    first = layout.stages_of_rank[0]
    if len(first) == 1:
        return "1f1b"
    vee = len(first) == 2 and layout.parallel.pp > 1 and first[1] == len(layout.stages) - 1
    return "zb-v" if vee else "interleaved"


def plan_of(layout: Layout) -> Plan:
    training, parallel = layout.training, layout.parallel
    column = {unit: i for i, unit in enumerate(layout.units)}
    counts = np.zeros((parallel.pp, training.virtual_stages, len(column)))
    for rank, stages in enumerate(layout.stages_of_rank):
        for chunk, stage in enumerate(stages):
            for part in layout.stages[stage]:
                counts[rank, chunk, column[part.unit]] += 1
    return Plan(
        nearest_schedule(layout),
        counts,
        training.pp_overlap,
        training.dp_overlap,
        training.zero_stage if parallel.dp * parallel.cp > 1 else 0,
        training.offload,
        layout.machine.stack.overlap_slowdown,
        *_shared_links(layout.machine),
    )


def _shared_links(machine: Machine) -> tuple[Array, float]:
    """Two kinds of traffic are taken to share links if both leave their node, or neither does."""
    system = machine.scenario.system

    def leaves(group: Group) -> bool:
        nodes = machine.grid.groups(group, 0)[0] // system.devices_per_node
        return bool(nodes[0] != nodes[-1])

    groups: dict[str, Group] = {"exposed_tp": "tp", "exposed_cp": "cp", "exposed_ep": "ep"}
    shared = [key in groups and leaves(groups[key]) == leaves("dp") for key in KEYS]
    nics = (system.nic.per_node or system.devices_per_node) / system.devices_per_node
    on_host_link = min(1.0, nics * system.nic.bandwidth / system.device.host_bandwidth)
    return np.array(shared, float), on_host_link * (
        leaves("dp") and not system.slow_memory.bandwidth
    )


def positions(machine: Machine) -> int:
    """After how many stages their ranks fall on nodes in the same way again."""
    system, parallel = machine.scenario.system, machine.scenario.parallel
    if system.slow_links:
        return parallel.pp
    stride = int(machine.grid.ranks[-1, 0, 0, 0]) // max(1, parallel.pp - 1)
    return min(parallel.pp, system.devices_per_node // math.gcd(stride, system.devices_per_node))


def block_seconds(
    machine: Machine, block: Block, collective_s: Callable[[Collective], float], slowdown: float = 1
) -> Array:
    """By `KEYS`. Kernels beside a collective are slowed until one of the two ends."""
    seconds = dict.fromkeys(KEYS, 0.0)
    beside = machine.stack.overlap_slowdown
    for calls, collective, activity in block.phases:
        kernels_s = slowdown * sum(map(machine.kernel_s, calls))
        if collective:
            moving_s = collective_s(collective)
            kernels_s += (beside - 1) * min(kernels_s, moving_s / beside)
            seconds[f"exposed_{traffic_kind(collective.party)}"] += max(0.0, moving_s - kernels_s)
        seconds[activity] += kernels_s
    seconds["host"] = max(
        0.0, block.launches * machine.stack.layer_overhead - sum(seconds.values())
    )
    return np.array(list(seconds.values()))


def work_of(layout: Layout, slowdowns: Sequence[float] | None = None) -> Work:
    """`slowdowns` are those of each pipeline rank's kernels."""
    machine, ranks, period = layout.machine, layout.parallel.pp, positions(layout.machine)

    @cache
    def units_s(position: int, slowdown: float) -> Array:
        def seconds(block: Block) -> Array:
            return block_seconds(
                machine, block, lambda c: machine.collective_s(c, position), slowdown
            )

        return np.stack([_passes_s(layout, unit, seconds) for unit in layout.units], axis=1)

    alike = period == 1 and slowdowns is None
    slowdowns = slowdowns or [1.0] * (1 if alike else ranks)
    regather = layout.regather and layout.regather.phases[0].collective
    offloaded = "activations" in layout.training.offload
    return Work(
        microbatches=np.array(float(layout.microbatches)),
        unit_s=np.stack([units_s(rank % period, slow) for rank, slow in enumerate(slowdowns)]),
        hop_s=np.array([_hop_s(layout, r if r == ranks - 1 else r % period) for r in range(ranks)]),
        regather_s=np.array(machine.collective_s(regather, 0) if regather and ranks > 1 else 0.0),
        activations_s=np.array(
            [
                _host_s(machine, u.saved_bytes * (offloaded and u.role == "layer"))
                for u in layout.units
            ]
        ),
    )


def _passes_s(layout: Layout, unit: Unit, seconds: Callable[[Block], Array]) -> Array:
    forward, backward = seconds(unit.forward), seconds(unit.backward)
    saving = 0 * forward
    if layout.training.schedule == "dualpipe-v" and unit.role == "layer":
        saving = forward + backward - seconds(paired(unit.forward, unit.backward))
    return np.stack(
        [forward, backward, seconds(unit.input_grad), seconds(unit.weight_grad), saving]
    )


def _hop_s(layout: Layout, rank: int) -> float:
    following = (rank + 1) % layout.parallel.pp
    if following == rank or (following == 0 and nearest_schedule(layout) != "interleaved"):
        return 0.0
    message = Collective("activations", (rank, following), "send_recv", layout.message_bytes)
    return layout.machine.collective_s(message, rank)


def _host_s(machine: Machine, size_bytes: float) -> float:
    if not size_bytes:
        return 0.0
    if bandwidth := machine.scenario.system.slow_memory.bandwidth:
        return size_bytes / bandwidth + machine.stack.collective_overhead
    return machine.collective_s(Collective("offload", "host", "from_host", size_bytes), 0)


class _DataParallel:
    """The time of the collectives on some parts' parameters."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._period = positions(layout.machine)
        self._op: CollectiveOp = "reduce_scatter" if layout.training.zero_stage else "all_reduce"

    def reduce_s(self, units: Sequence[Unit], rank: int = 0) -> float:
        size_bytes = self._layout.per_parameter.gradients
        return self._seconds(units, ("dp", "expert_dp"), self._op, (size_bytes,) * 2, rank)

    def replicas_s(self, units: Sequence[Unit], rank: int = 0) -> float:
        grid, size_bytes = self._layout.machine.grid, self._layout.per_parameter.gradients
        sizes = (size_bytes / grid.size("dp"), size_bytes / grid.size("expert_dp"))
        return self._seconds(
            units, ("dp_replicas", "expert_dp_replicas"), "all_reduce", sizes, rank
        )

    def gather_s(self, units: Sequence[Unit], rank: int = 0) -> float:
        size_bytes = self._layout.per_parameter.sent_weights * (self._op == "reduce_scatter")
        return self._seconds(units, ("dp", "expert_dp"), "all_gather", (size_bytes,) * 2, rank)

    def both_s(self, units: Sequence[Unit]) -> float:
        """While one of the two waits out its latency, the other has the links."""
        reduce_s, gather_s = self.reduce_s(units), self.gather_s(units)
        machine, each = self._layout.machine, self._layout.per_parameter
        size_bytes = sum(unit.dense_parameters for unit in units) * each.sent_weights
        if not (gather_s and self._layout.training.zero_stage == 3 and machine.grid.size("dp") > 1):
            return reduce_s + gather_s
        gather = Collective("state", "dp", "all_gather", size_bytes)
        latency_s = sum(
            leg.latency_s for leg in machine.plan(gather, machine.siblings("dp", 0)).legs
        )
        return max(reduce_s, gather_s, reduce_s + gather_s - 2 * latency_s)

    def _seconds(
        self,
        units: Sequence[Unit],
        groups: tuple[Group, Group],
        op: CollectiveOp,
        bytes_each: Sequence[float],
        rank: int,
    ) -> float:
        machine = self._layout.machine
        counts = sum(u.dense_parameters for u in units), sum(u.expert_parameters for u in units)
        return sum(
            machine.collective_s(Collective("state", group, op, count * size), rank % self._period)
            for group, count, size in zip(groups, counts, bytes_each, strict=True)
            if count * size and machine.grid.size(group) > 1
        )


def state_of(layout: Layout) -> State:
    machine, training, dp = layout.machine, layout.training, _DataParallel(layout)
    sharded = training.zero_stage == 3 and layout.parallel.pp == 1

    def by_unit(seconds: Callable[[Sequence[Unit]], float]) -> Array:
        """A small layer bears its share of a bucket."""
        least = 1 if training.zero_stage == 3 else training.bucket_parameters
        most = max(map(len, layout.stages))
        together = [
            min(most, math.ceil(least / unit.parameters)) if unit.role == "layer" else 1
            for unit in layout.units
        ]
        return np.array([seconds([u] * n) / n for u, n in zip(layout.units, together, strict=True)])

    def by_chunk(seconds: Callable[[Sequence[Unit], int], float]) -> Array:
        memoised = cache(seconds)
        return np.array(
            [
                [
                    memoised(_units(layout.stages[stage]), rank % positions(machine))
                    for stage in held
                ]
                for rank, held in enumerate(layout.stages_of_rank)
            ]
        )

    def fetch_s(unit: Unit) -> float:
        parameters = layout.parameters([Part("", unit)], sharded=sharded)
        return _host_s(machine, parameters * layout.per_parameter.sent_weights)

    optimizer_s, traffic_s = np.array(
        [_optimizer_s(layout, r) for r in range(layout.parallel.pp)]
    ).T
    closing_s = machine.barrier_s() if layout.parallel.pp > 1 else 0.0
    if layout.tied_gradients:
        closing_s += machine.collective_s(layout.tied_gradients, 0)
    return State(
        unit_reduce_s=by_unit(dp.reduce_s),
        unit_replicas_s=by_unit(dp.replicas_s),
        unit_gather_s=by_unit(dp.gather_s),
        unit_both_s=by_unit(dp.both_s),
        unit_fetch_s=np.array([fetch_s(u) * ("weights" in training.offload) for u in layout.units]),
        reduce_s=by_chunk(dp.reduce_s) + by_chunk(dp.replicas_s),
        gather_s=by_chunk(dp.gather_s),
        last_bucket=_last_bucket(layout),
        optimizer_s=optimizer_s,
        optimizer_traffic_s=traffic_s,
        closing_s=closing_s,
        host_s=machine.stack.step_overhead,
    )


def _units(parts: Iterable[Part]) -> tuple[Unit, ...]:
    return tuple(part.unit for part in parts)


def _last_bucket(layout: Layout) -> float:
    """The embedding is too short to hide the layer after it, so both count."""
    first, training = layout.stages[0], layout.training
    ends = layout.parameters(first[:2])
    return min(1.0, max(ends, training.bucket_parameters) / layout.parameters(first))


def _optimizer_s(layout: Layout, rank: int) -> tuple[float, float]:
    """The update, and what moving offloaded state and weights adds to it."""
    machine, training, parts = layout.machine, layout.training, layout.parts_of_rank(rank)
    owned = layout.parameters(parts, sharded=training.zero_stage > 0)
    pieces = OPTIMIZER_PIECES if "optimizer" in training.offload else 1
    update_s, traffic_s = machine.kernel_s(optimizer_call(training, owned / pieces)), 0.0
    if pieces > 1:
        piece_s = _host_s(machine, owned * layout.per_parameter.optimizer / pieces)
        traffic_s = 2 * piece_s + (pieces - 1) * max(0.0, piece_s - update_s)
    if "weights" in training.offload:
        sharded = training.zero_stage == 3 and layout.parallel.pp == 1
        written = layout.parameters(parts, sharded=sharded)
        traffic_s += _host_s(machine, written * layout.per_parameter.sent_weights)
    return pieces * update_s, traffic_s


def sizes_of(layout: Layout) -> Sizes:
    units, each = layout.units, layout.per_parameter
    return Sizes(
        parameters=np.array([float(unit.parameters) for unit in units]),
        sharded_parameters=np.array(
            [layout.parameters([Part("", u)], sharded=True) for u in units]
        ),
        saved_bytes=np.array([unit.saved_bytes for unit in units]),
        owed_bytes=np.array([unit.owed_bytes for unit in units]),
        working_bytes=np.array([unit.backward_working_bytes for unit in units]),
        weight_bytes=each.weights,
        sharded_weight_bytes=each.sent_weights,
        gradient_bytes=each.gradients,
        optimizer_bytes=each.optimizer,
    )
