"""What a device delivers under a stack: its datasheet rates times both one's efficiencies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from kelisim.devices.device import Device
from kelisim.devices.dtypes import SIZE_BYTES, DType
from kelisim.devices.stack import Stack


@dataclass(frozen=True)
class Rates:
    device: Device
    stack: Stack

    @property
    def tiled(self) -> bool:
        """Whether tiles, waves and the on-chip levels count."""
        return self.device.compute_units > 0 and not self.stack.lossless

    @property
    def kernel_overhead_s(self) -> float:
        return 0.0 if self.stack.lossless else self.device.kernel_overhead

    @property
    def attention_overhead_s(self) -> float:
        return 0.0 if self.stack.lossless else self.device.attention_overhead

    @property
    def memory_bytes_per_s(self) -> float:
        return self._memory_at(self.device.memory_efficiency)

    @property
    def quantise_bytes_per_s(self) -> float:
        return self._memory_at(self.device.memory_efficiency * self.device.quantise_efficiency)

    def cache_bytes_per_s(self, dtype: DType) -> float:
        return self._memory_at(_for_type(self.device.cache_efficiency, dtype))

    def matrix_flops(self, dtype: DType) -> float:
        efficiency = _for_type(self.device.matrix_efficiency, dtype) * self.stack.compute_efficiency
        return self._share_of(self.device.peak(dtype), efficiency)

    def attention_flops(self, dtype: DType) -> float:
        efficiency = self.device.attention_efficiency * self.stack.attention_efficiency
        return self._share_of(self.device.peak(dtype), efficiency)

    def _memory_at(self, efficiency: float) -> float:
        efficiency *= self.stack.memory_efficiency
        return self._share_of(self.device.memory_bandwidth, efficiency)

    def _share_of(self, peak: float, efficiency: float) -> float:
        return peak if self.stack.lossless else peak * efficiency


def _for_type(efficiencies: Mapping[DType, float], dtype: DType) -> float:
    """The type's own figure, or that of the listed type nearest in size."""

    def distance(other: DType) -> tuple[float, bool]:
        return abs(math.log2(SIZE_BYTES[other] / SIZE_BYTES[dtype])), other != dtype

    return efficiencies[min(efficiencies, key=distance)] if efficiencies else 1.0
