"""What `lifetime` gives. Every figure but the spreads is of one life, that of the plan's seed."""

from dataclasses import dataclass, field
from typing import Any, Literal

from kelisim.run.outcome import FORMAT, Answer
from kelisim.studies.lifetime.life import Life
from kelisim.studies.lifetime.loading import LoadedPlan


@dataclass(frozen=True)
class Spread:
    """Of one figure, over the lives of all seeds."""

    low: float
    mean: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Bill:
    device_s: float
    energy_j: float
    energy_by_part_j: dict[str, float]
    cost_usd: float
    cost_by_part_usd: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Checkpoints:
    size_bytes: float
    write_s: float
    read_s: float
    interval_s: float
    recommended_interval_s: float
    count: int
    drive_wear: float
    """The share of the fullest drive's rated endurance that they used."""


@dataclass(frozen=True, kw_only=True)
class WorkloadLife(Bill):
    name: str
    kind: Literal["training", "serving"]
    devices: int
    queued_s: float
    """How long it waited for devices."""
    start_s: float | None
    end_s: float | None
    failures: int
    mtbf_s: float
    availability: float | None
    tokens: float
    cost_per_token_usd: float | None
    spread: dict[str, Spread] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TrainingLife(WorkloadLife):
    step_s: float
    time_to_train_s: float | None
    """From its start until all its tokens were saved, if they were."""
    goodput: float | None
    """The share of its time that went to steps that were kept."""
    expected_goodput: float
    """By Daly's formula, with a spare always at hand."""
    breakdown_s: dict[str, float]
    checkpoints: Checkpoints


@dataclass(frozen=True, kw_only=True)
class ServingLife(WorkloadLife):
    replicas: int
    capacity_per_s: float
    """Requests, with every replica up."""
    requests: float
    output_tokens: float
    demand_served: float | None


@dataclass(frozen=True, kw_only=True)
class Lifespan(Bill, Answer):
    format: int = FORMAT
    plan: LoadedPlan
    duration_s: float
    price_usd: float | None
    """Of the hardware, unless it is rented."""
    failures: int
    availability: float
    """The share of device time that was not spent in repair."""
    allocation: float
    """The share of device time that workloads held."""
    tokens_trained: float
    tokens_served: float
    workloads: list[WorkloadLife]
    idle: Bill
    spread: dict[str, Spread] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    life: Life = field(repr=False, compare=False)

    @property
    def title(self) -> str:
        system = self.plan.system
        return self.plan.plan.name or f"The life of {system.devices:,} x {system.device.name}"

    def to_dict(self) -> dict[str, Any]:
        return {"format": self.format} | super().to_dict()  # first, as in every other answer
