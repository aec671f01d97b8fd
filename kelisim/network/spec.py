"""Everything that decides a fabric."""

from dataclasses import dataclass

from kelisim.network.parts import Nic, PcieSwitch, ScaleUp
from kelisim.network.topology import SlowLink, Topology


@dataclass(frozen=True)
class FabricSpec:
    """Ranks fill nodes in order, and the last node may be partly filled."""

    devices: int
    devices_per_node: int
    scale_up: ScaleUp
    nic: Nic
    topology: Topology
    host_bandwidth: float
    """Of a device's link to its host, in each direction."""
    pcie_switch: PcieSwitch | None = None
    slow_links: tuple[SlowLink, ...] = ()
    lossless: bool = False
    """Every efficiency is 1 and every latency 0, and there are no protocols or ceilings."""
    efficiency: float = 1.0
    """The software stack's factor on the bandwidth that collectives achieve."""
    fabric_efficiency: float = 1.0
    """Its further factor between nodes."""
    step_latency: float | None = None
    """With `lossless`, the textbook's model: every step of an algorithm takes this long."""

    @property
    def nodes(self) -> int:
        return -(-self.devices // self.devices_per_node)

    @property
    def nics_per_node(self) -> int:
        return self.nic.per_node or self.devices_per_node

    @property
    def nics_bypass_pcie(self) -> bool:
        """NICs that are faster than a device's host link cannot be behind it."""
        rate = self.nic.bandwidth * max(1, self.nics_per_node / self.devices_per_node)
        return self.nic.gpu_direct and rate > self.host_bandwidth

    def achieved(self, efficiency: float) -> float:
        """The share of a link's rate that collectives get, given the link's own efficiency."""
        return 1.0 if self.lossless else efficiency * self.efficiency

    def step_s(self, latency_s: float) -> float:
        """The latency of a step, given the link's own."""
        return (self.step_latency or 0.0) if self.lossless else latency_s
