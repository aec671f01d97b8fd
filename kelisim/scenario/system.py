"""The machine."""

from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from kelisim.devices.device import Device
from kelisim.devices.stack import Stack
from kelisim.errors import ScenarioError
from kelisim.network.fabric import FabricSpec
from kelisim.network.parts import Nic, PcieSwitch, ScaleUp, SlowLink, Topology
from kelisim.schema import (
    Bytes,
    BytesPerSecond,
    Count,
    Index,
    Seconds,
    Section,
    between,
    derived,
    whole,
)

MOST_DEVICES = 2**20
Devices = Annotated[int, whole(1, MOST_DEVICES)]


class Straggler(Section):
    rank: Index = Field(description="The slow device.")
    slowdown: Annotated[float, between(1, 1000)] = Field(
        description="How much longer its kernels take."
    )


class HostPause(Section):
    """A host that stops launching work: data loading, garbage collection."""

    duration: Seconds = Field(description="How long each pause lasts.")
    every: Count | None = Field(
        None, description="Microbatches from one pause to the next. Default: one pause a step."
    )
    rank: Index | None = Field(None, description="The device whose host pauses. Default: all.")


class SlowMemory(Section):
    """Where offloaded data goes."""

    capacity: Bytes | None = Field(None, description="For each device. Default: unlimited.")
    bandwidth: BytesPerSecond | None = Field(
        None,
        description="Each way, on a link of each device's own. Default: the host's, over PCIe.",
    )


class System(Section):
    device: Device = Field(description="The accelerator.")
    devices: Devices = Field(
        1, description="Default: tp x cp x dp x pp. If given, dp defaults to what is left."
    )
    devices_per_node: Devices = Field(
        default_factory=derived(lambda system: system["device"].devices_per_node),
        description="The size of the scale-up domain. Default: the device's usual node.",
    )
    scale_up: ScaleUp = Field(
        default_factory=derived(lambda system: system["device"].scale_up),
        validate_default=True,
        description="The links inside a node. Default: the device's own.",
    )
    pcie_switch: PcieSwitch | None = Field(
        None, description="A switch whose uplink devices share. Default: a link each to the host."
    )
    nic: Nic = Field(
        default_factory=derived(lambda system: system["device"].nic),
        validate_default=True,
        description="The network adapter. Default: that of the device's era, one for each device.",
    )
    topology: Topology = Field(
        default_factory=lambda: Topology.read("fat-tree"), description="The network between nodes."
    )
    slow_memory: SlowMemory = Field(
        default_factory=SlowMemory, description="Where `training.offload` puts its data."
    )
    stragglers: tuple[Straggler, ...] = Field((), description="Devices slower than the rest.")
    slow_links: tuple[SlowLink, ...] = Field((), description="Links slower than the rest.")
    host_pauses: tuple[HostPause, ...] = Field((), description="Pauses in launching work.")
    jitter: Annotated[float, between(0, 1)] = Field(
        0.0, description="Random delay of kernels: its mean, as a share of their time."
    )
    seed: Index = Field(0, description="Seeds the jitter.")

    @field_validator("nic", "scale_up", mode="before")
    @classmethod
    def _change_the_devices_own(cls, given: Any, info: ValidationInfo) -> Any:
        """Figures without a `base` change the default part, unless they describe another shape."""
        device = info.data.get("device")
        if device and isinstance(given, dict) and "topology" not in given and info.field_name:
            return {"base": getattr(device, info.field_name)} | given
        return given

    def fabric_spec(self, stack: Stack | None = None) -> FabricSpec:
        """Without a stack, the links as a benchmark finds them."""
        stack = stack or Stack()
        return FabricSpec(
            devices=self.devices,
            devices_per_node=self.devices_per_node,
            scale_up=self.scale_up,
            nic=self.nic,
            topology=self.topology,
            host_bandwidth=self.device.host_bandwidth,
            pcie_switch=self.pcie_switch,
            slow_links=self.slow_links,
            lossless=stack.lossless,
            efficiency=stack.network_efficiency,
            fabric_efficiency=stack.fabric_efficiency,
        )

    def check_ranks(self) -> None:
        named: dict[str, list[int | None]] = {
            "stragglers": [straggler.rank for straggler in self.stragglers],
            "host_pauses": [pause.rank for pause in self.host_pauses],
        }
        for key, ranks in named.items():
            for i, rank in enumerate(ranks):
                if rank is not None and rank >= self.devices:
                    raise ScenarioError(
                        f"{rank} is not among the devices. Use 0 to {self.devices - 1}.",
                        f"system.{key}.{i}.rank",
                    )
                if key == "stragglers" and rank in ranks[:i]:
                    raise ScenarioError(f"rank {rank} is given twice.", f"system.{key}.{i}.rank")
