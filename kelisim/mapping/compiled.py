"""What a compiler makes of a layer's kernels: fused sections, or bulk-synchronous supersteps."""

from collections.abc import Iterable, Iterator, Sequence

from kelisim.devices.kernels import Attention, Elementwise, Fused, Gemm, Sync, TileExchange
from kelisim.mapping.work import Block, Call, Phase

SYNC = Call("sync", Sync())


def section(calls: Sequence[Call], edge_bytes: float = 0.0) -> Call:
    """Kernels in a row as one. `edge_bytes` are the activations that it takes or leaves in DRAM."""
    members = tuple(
        (call.kernel, call.share)
        for call in calls
        if isinstance(call.kernel, Gemm | Attention | Elementwise)
    )
    last = f" to {calls[-1].name}" if len(calls) > 1 else ""
    return Call(f"section: {calls[0].name}{last}", Fused(members, edge_bytes))


def in_sections(block: Block, edge_bytes: float) -> Block:
    """A section ends at a collective, whose values go from one chip's SRAM to another's."""
    each_bytes = edge_bytes / max(1, sum(bool(phase.calls) for phase in block.phases))
    phases = (
        phase._replace(calls=(section(phase.calls, each_bytes),)) if phase.calls else phase
        for phase in block.phases
    )
    return Block(tuple(phases), block.launches)


def supersteps(calls: Iterable[Call]) -> Iterator[Call]:
    """Tiles exchange a product's operands, compute, and then wait for each other."""
    for call in calls:
        if isinstance(call.kernel, Gemm):
            yield Call(f"exchange for {call.name}", TileExchange(call.kernel), call.share)
        yield call
        yield SYNC


def in_supersteps(block: Block) -> Block:
    """A collective is an exchange too, so it follows the kernels that it would have run beside."""
    phases: list[Phase] = []
    for calls, collective, activity in block.phases:
        phases += [Phase(tuple(supersteps(calls)), None, activity), Phase((), collective, activity)]
    return Block.of(phases, block.launches)
