"""PCIe in every node: the way to host memory, to the NICs and, without scale-up links, to peers."""

from dataclasses import replace
from math import ceil

import numpy as np

from kelisim.network.links import Floats, Grade, Ints, Links, Loads
from kelisim.network.spec import FabricSpec
from kelisim.network.switched import Tree, tier

# Packet headers and flow control, where no switch's entry gives the figure.
_HOST_LINK_EFFICIENCY = 0.82


class Pcie:
    """Devices hang below switches, or below the host if there are none.

    A NIC sits beside the first device that it serves. One that is faster than a device's host
    link cannot be behind that link, and is taken to have a port of its own on the device.
    """

    def __init__(self, spec: FabricSpec, links: Links) -> None:
        self._spec = spec
        switch, per_node = spec.pcie_switch, spec.devices_per_node
        self._below = switch.devices if switch else per_node
        self._switches = ceil(per_node / self._below)
        self.carries_nics = not spec.nics_bypass_pcie
        efficiency = switch.efficiency if switch else _HOST_LINK_EFFICIENCY
        grade = Grade(
            "pcie",
            min(spec.host_bandwidth, switch.bandwidth) if switch else spec.host_bandwidth,
            spec.achieved(efficiency) if spec.scale_up.over_pcie or spec.lossless else efficiency,
            spec.step_s(spec.scale_up.latency),
        )
        tiers = [tier(links, spec.nodes * per_node, grade, self._device_cables)]
        if switch:
            hop_s = 0.0 if spec.lossless else switch.latency
            rate = switch.bandwidth * switch.uplinks
            grade = replace(grade, link_class="pcie uplink", nominal=rate, latency_s=hop_s)
            count = spec.nodes * self._switches
            tiers.append(tier(links, count, grade, self._uplink_cables, self._switch_of, 2 * hop_s))
        self.tree = Tree(tiers)

    def _switch_of(self, ranks: Ints) -> Ints:
        per_node = self._spec.devices_per_node
        if per_node % self._below == 0:
            return ranks // self._below
        return ranks // per_node * self._switches + ranks % per_node // self._below

    def _name_above(self, rank: int) -> str:
        node, place = divmod(rank, self._spec.devices_per_node)
        if self._spec.pcie_switch:
            return f"node {node} pcie {place // self._below}"
        return f"node {node} host"

    def _device_cables(self, rank: int) -> list[tuple[str, str]]:
        return [(f"rank {rank}", self._name_above(rank))]

    def _uplink_cables(self, index: int) -> list[tuple[str, str]]:
        node, switch = divmod(index, self._switches)
        return [(f"node {node} pcie {switch}", f"node {node} host")]

    def _device_beside(self, nics: Ints) -> Ints:
        return nics * self._spec.devices_per_node // self._spec.nics_per_node

    def name_above_nic(self, nic: int) -> str:
        return self._name_above(int(self._device_beside(np.array(nic))))

    def host(self, loads: Loads, ranks: Ints, weights: Floats, *, outward: bool) -> None:
        """Bytes from devices to host memory, or back."""
        for level in self.tree.tiers:
            loads.add(level.up if outward else level.down, level.above(ranks), weights)

    def nic(self, loads: Loads, ranks: Ints, nics: Ints, weights: Floats, *, outward: bool) -> None:
        """Bytes from devices to NICs of their nodes, or back."""
        if not self.carries_nics:
            return
        spec = self._spec
        devices, *above = self.tree.tiers
        loads.add(devices.up if outward else devices.down, ranks, weights)
        if not above or (spec.nic.gpu_direct and spec.nics_per_node == spec.devices_per_node):
            return
        near, far = self._switch_of(ranks), self._switch_of(self._device_beside(nics))
        if spec.nic.gpu_direct:
            apart = near != far
            near, far, weights = near[apart], far[apart], weights[apart]
        loads.add(above[0].up, near if outward else far, weights)
        loads.add(above[0].down, far if outward else near, weights)
