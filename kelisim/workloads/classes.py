"""Folding ranks: which of them can be simulated as one."""

from collections.abc import Iterator, Sequence

import numpy as np

from kelisim.mapping.grid import Party, Ranks
from kelisim.mapping.machine import Machine
from kelisim.workloads.timeline import RankClass


def rank_classes(machine: Machine, *, fold: bool) -> list[RankClass]:
    """One class a stage; but a pipeline replica with an imperfect rank has classes of its own."""
    system, grid = machine.scenario.system, machine.grid
    slowdown = np.ones(system.devices)
    for straggler in system.stragglers:
        slowdown[straggler.rank] = straggler.slowdown
    classes: list[RankClass] = []

    def add(name: str, pipeline_rank: int, ranks: Ranks) -> None:
        ranks = np.sort(ranks, axis=None)
        rank = int(ranks[slowdown[ranks].argmax()])
        classes.append(
            RankClass(len(classes), name, pipeline_rank, ranks, rank, slowdown[rank].item())
        )

    if not fold:
        stage_of = {int(rank): p for p in range(len(grid.ranks)) for rank in grid.stage(p)}
        for rank in range(system.devices):
            add(f"rank {rank} (stage {stage_of[rank]})", stage_of[rank], np.array([rank]))
        return classes
    for replicas, suffix in _replica_sets(machine):
        for pipeline_rank, stage in enumerate(grid.ranks):
            add(f"stage {pipeline_rank}{suffix}", pipeline_rank, stage[replicas])
    return classes


def folding_caveats(machine: Machine) -> Iterator[str]:
    """Where one representative cannot stand exactly for its ranks."""
    system, grid = machine.scenario.system, machine.grid
    check = "Run with --no-fold to check."
    if system.jitter and system.devices > len(grid.ranks):
        yield f"jitter is folded by drawing the slowest of each stage's ranks: an estimate. {check}"
    if (system.stragglers or system.slow_links) and system.devices > len(grid.ranks):
        yield f"ranks beside a slow device or link are folded at its pace: an estimate. {check}"
    if _cut_unevenly(machine):
        yield f"nodes cut the groups unevenly, so the slowest sets each stage's pace. {check}"


def _cut_unevenly(machine: Machine) -> bool:
    """Whether the ranks of some stage differ in which of their partners share their node."""
    grid, per_node = machine.grid, machine.scenario.system.devices_per_node
    sizes = np.cumprod([getattr(machine.scenario.parallel, axis) for axis in grid.fastest_first])
    nested = all(size % per_node == 0 or per_node % size == 0 for size in sizes[:-1].tolist())
    if nested or sizes[-1] <= per_node:
        return False
    for rank in range(min(len(grid.ranks), per_node)):
        neighbours = [(rank, rank + 1)] if rank + 1 < len(grid.ranks) else []
        parties: list[Party] = ["tp", "cp", "ep", "dp", *neighbours]
        for party in parties:
            nodes = grid.groups(party, rank) // per_node
            breaks = np.diff(nodes, axis=1) != 0
            if (breaks != breaks[0]).any():
                return True
    return False


def _replica_sets(machine: Machine) -> list[tuple[Ranks, str]]:
    system, parallel = machine.scenario.system, machine.scenario.parallel
    imperfect = [straggler.rank for straggler in system.stragglers]
    imperfect += [pause.rank for pause in system.host_pauses if pause.rank is not None]
    imperfect += machine.fabric.slowed_ranks().tolist()
    # Experts tie several replicas together, and those are split off as one.
    tied = machine.grid.lockstep // (parallel.tp * parallel.cp)
    sets = np.arange(parallel.dp).reshape(-1, tied)
    if not imperfect or len(sets) == 1:
        return [(sets.ravel(), "")]
    split = np.isin(machine.grid.ranks, imperfect).any(axis=(0, 2, 3)).reshape(-1, tied).any(axis=1)
    own = [(replicas, f", {_named(replicas)}") for replicas in sets[split]]
    return own if split.all() else [*own, (sets[~split].ravel(), ", other replicas")]


def _named(replicas: Ranks) -> str:
    first, last = replicas[0], replicas[-1]
    return f"replica {first}" if first == last else f"replicas {first} to {last}"


def meetings(groups: Ranks, class_of: Ranks) -> list[tuple[Sequence[int], Ranks]]:
    """The sibling groups, parted into those that tie the same classes together."""
    seats = class_of[groups]
    present = np.flatnonzero(np.bincount(seats.ravel()))
    if set(seats[0].tolist()) == set(present.tolist()):
        return [(present.tolist(), groups)]
    leader = np.arange(present[-1] + 1)
    while True:
        lowest = leader[seats].min(axis=1)
        if (leader[seats] == lowest[:, None]).all():
            break
        np.minimum.at(leader, seats, np.broadcast_to(lowest[:, None], seats.shape))
    return [
        (present[leader[present] == first].tolist(), groups[lowest == first])
        for first in np.unique(lowest)
    ]
