"""The hierarchical roofline: a kernel goes in, seconds come out."""

from collections.abc import Callable

from kelisim.devices.attention import MixedAttention, attention_cost, attention_time
from kelisim.devices.device import Device
from kelisim.devices.gemm import GemmModel
from kelisim.devices.kernels import Attention, Elementwise, Gemm, Heads, Kernel, KernelCost
from kelisim.devices.rates import Rates, largest
from kelisim.devices.stack import Stack

# A kernel that only streams has no pipeline of tiles to fill and drain, as a GEMM has.
_STREAMING_LAUNCH_S = 1.5e-6


class Roofline:
    """Costs kernels on one device under one stack. Identical kernels are costed once."""

    def __init__(self, device: Device, stack: Stack, *, sustained: bool = False) -> None:
        """`sustained` is for the kernels of a job; one that is timed alone runs cooler."""
        self.device = device
        self.stack = stack
        self._rates = Rates(device, stack, sustained)
        self._gemms = GemmModel(self._rates)
        self._costs: dict[Kernel, KernelCost] = {}

    def cost(self, kernel: Kernel) -> KernelCost:
        cost = self._costs.get(kernel)
        if cost is None:
            cost = self._costs[kernel] = self._work_out(kernel)
        return cost

    def mixed_attention(self, heads: Heads) -> MixedAttention:
        """The time of one launch over any mix of prompt chunks and decodes."""
        return attention_time(self._rates, heads)

    def decode_attention(self, heads: Heads) -> Callable[[int, float], float]:
        """(sequences, cached tokens read over all of them) to seconds, with one query each."""
        mixed = self.mixed_attention(heads)
        return lambda sequences, keys: mixed(sequences, sequences, keys, keys)

    def _work_out(self, kernel: Kernel) -> KernelCost:
        match kernel:
            case Gemm():
                return self._gemms.cost(kernel)
            case Attention():
                return attention_cost(self._rates, kernel)
            case Elementwise():
                return self._elementwise(kernel)

    def _elementwise(self, kernel: Elementwise) -> KernelCost:
        parts = {
            "memory": self._rates.stream_s(kernel.bytes),
            "compute": kernel.flops / self.device.vector_flops,
            "launch": min(self._rates.kernel_overhead_s, _STREAMING_LAUNCH_S),
        }
        time_s = parts["launch"] + max(parts["memory"], parts["compute"])
        return KernelCost(time_s, kernel.flops, kernel.bytes, largest(parts))
