"""Every moment in which a device does not compute, by its cause; and the critical path."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kelisim.analysis.breakdown import Breakdown, DeviceTime
from kelisim.analysis.figures import BREAKDOWN_KEYS, COMPUTING, PathStep
from kelisim.analysis.waits import Wait
from kelisim.engine.spans import Cause, Span, Transfer
from kelisim.schedules.actions import Pass, Turn
from kelisim.workloads.timeline import Timeline

FILL_AND_DRAIN = "pipeline_fill_drain"
UNBALANCED = "unbalanced_stage"
CONTENDED = "contended_link"

_PASS_NAMES = {
    Pass.FORWARD: "forward",
    Pass.BACKWARD: "backward",
    Pass.INPUT_GRAD: "input grad",
    Pass.WEIGHT_GRAD: "weight grad",
}


class Gap(NamedTuple):
    start_s: float
    end_s: float
    cause: str
    transfer: Transfer | None = None


def turn_name(turn: Turn) -> str:
    """By kind and microbatch, so that Perfetto gives each kind one colour."""
    return " & ".join(f"{_PASS_NAMES[kind]} {i}" for kind, _, i in turn) or "optimizer"


def gaps_on(device: DeviceTime, total_s: float) -> Iterator[Gap]:
    """The gaps between a device's spans; those inside reused passes are in their `Inside`."""
    steady_from_s, steady_until_s = _steady_state_s(device)
    for wait in device.waits:
        start_s, end_s, transfer, _ = wait
        if wait.key == "bubble":
            # In the steady state an even pipeline never waits for a neighbour to finish.
            steady = steady_from_s <= start_s < steady_until_s
            yield Gap(start_s, end_s, UNBALANCED if steady else FILL_AND_DRAIN, transfer)
            continue
        crowded_s = _lost_to_others_s(wait)
        if end_s - crowded_s > start_s:
            yield Gap(start_s, end_s - crowded_s, wait.key, transfer)
        if crowded_s:
            yield Gap(end_s - crowded_s, end_s, CONTENDED, transfer)
    for span in device.pauses:
        yield Gap(span.start_s, span.end_s, span.label.cause)
    if (end_s := device.line.spans[-1].end_s) < total_s:
        yield Gap(end_s, total_s, FILL_AND_DRAIN)


def _steady_state_s(device: DeviceTime) -> tuple[float, float]:
    """From the start of its first backward to the start of the backward after its last forward."""
    passes = [span for span in device.work if span.place.turn]
    backwards = [span for span in passes if span.place.turn[-1].kind is not Pass.FORWARD]
    last_forward = next(s for s in reversed(passes) if s.place.turn[0].kind is Pass.FORWARD)
    following = (span for span in backwards if span.start_s >= last_forward.end_s)
    return backwards[0].start_s, next(following, last_forward).start_s


def _lost_to_others_s(wait: Wait) -> float:
    """A transfer's delay is spread evenly over it, and the wait bears its part."""
    transfer = wait.transfer
    if not (wait.moving and transfer.delays):
        return 0.0
    share = sum(transfer.delays.values()) / (transfer.end_s - transfer.start_s)
    return min(1.0, share) * (wait.end_s - wait.start_s)


def time_by_cause(breakdown: Breakdown) -> dict[str, float]:
    """The breakdown's waiting, with the bubble parted in two and contention taken out."""
    seconds = {key: breakdown.seconds[key] for key in BREAKDOWN_KEYS if key not in COMPUTING}
    del seconds["bubble"], seconds["idle"]
    seconds |= {FILL_AND_DRAIN: 0.0, UNBALANCED: 0.0, CONTENDED: 0.0}
    for device in breakdown.devices:
        for gap in gaps_on(device, breakdown.timeline.total_s):
            if gap.cause in (FILL_AND_DRAIN, UNBALANCED):
                seconds[gap.cause] += device.weight * (gap.end_s - gap.start_s)
        for wait in device.waits:
            crowded_s = device.weight * _lost_to_others_s(wait)
            if crowded_s:
                seconds[CONTENDED] += crowded_s
                seconds[wait.key] = max(0.0, seconds[wait.key] - crowded_s)
    return seconds


def worst_contention(breakdown: Breakdown, kind: str | None = None) -> str:
    """The link, and the two kinds of traffic, that cost transfers (of one kind) most time."""
    lost_s: dict[tuple[str, str, str], float] = defaultdict(float)
    example: dict[tuple[str, str, str], int] = {}
    links = breakdown.timeline.links
    for device in breakdown.devices:
        for transfer in (t for t in device.transfers if kind in (None, t.label.kind)):
            for (link, rival), seconds in (transfer.delays or {}).items():
                key = (str(transfer.label), str(rival), links.link_class[link])
                lost_s[key] += device.weight * seconds
                example.setdefault(key, link)
    if not lost_s:
        return ""
    slowed, rival, link_class = worst = max(lost_s, key=lost_s.__getitem__)
    return f"{slowed} shares {link_class} links ({links.names[example[worst]]}) with {rival}"


def critical_path(timeline: Timeline) -> list[PathStep]:
    """From the end of the step back to its start, through what each span last waited for."""
    rank_of = {line.ranks.name: line.ranks.rank for line in timeline.devices}
    last = max((line.spans[-1] for line in timeline.devices), key=lambda span: span.end_s)
    step: Cause = last if isinstance(last, Span) else last.transfer
    path: list[PathStep] = []
    while step is not None:
        start_s, end_s = step.start_s, step.end_s
        if isinstance(step, Span):
            name = turn_name(step.place.turn) if step.place else step.label.name
            stream, step = step.stream, step.cause
        else:
            seat = step.seats[-1]
            name = turn_name(seat.place.turn) if seat.place else str(step.label)
            stream, step = seat.channel.stream.name, seat.cause
        if path and (path[-1].name, path[-1].rank) == (name, rank_of[stream]):
            end_s = path.pop().end_s
        if end_s > start_s:
            path.append(PathStep(name, rank_of[stream], start_s, end_s))
    return path[::-1]
