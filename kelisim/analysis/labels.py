"""What the slices of a training trace say: arguments that answer "why so long"."""

from kelisim.analysis.tracks import Label
from kelisim.analysis.usage import shape_of
from kelisim.devices.kernels import KernelCost
from kelisim.mapping.work import Call
from kelisim.workloads.timeline import Traffic


def microseconds(seconds: float) -> float:
    """Rounded to the trace's own resolution, so that like slices share a label."""
    return round(seconds * 1e6, 3)


def kernel_label(call: Call, cost: KernelCost, activity: str) -> Label:
    arguments: list[tuple[str, str | float]] = [
        ("shape", shape_of(call.kernel)),
        ("flops", cost.flops * call.share),
        ("bytes", cost.bytes * call.share),
        ("bound_by", cost.bound_by),
    ]
    if cost.tiles:
        arguments.append(("tiles", cost.tiles))
    return Label(call.name, activity, tuple(arguments))


def transfer_label(traffic: Traffic, played_s: float, waited_s: float = 0, verb: str = "") -> Label:
    collective = traffic.collective
    party = collective.party
    group = party if isinstance(party, str) else f"stages {', '.join(map(str, party[:8]))}"
    return Label(
        f"{verb or collective.op} {collective.name}",
        traffic.kind,
        (
            ("group", group + (", ..." if isinstance(party, tuple) and len(party) > 8 else "")),
            ("ranks", traffic.ranks),
            ("bytes", float(collective.size_bytes)),
            ("algorithm", traffic.algorithm),
            ("alone_us", microseconds(traffic.alone_s)),
            ("played_us", microseconds(played_s)),
            ("waited_us", microseconds(waited_s)),
        ),
    )


def gap_label(cause: str, awaited: Traffic | None = None) -> Label:
    return Label(cause, "gap", (("waiting_for", str(awaited)),) if awaited else ())
