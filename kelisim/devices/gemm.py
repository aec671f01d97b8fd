"""The time of a GEMM."""

from kelisim.devices.dtypes import SIZE_BYTES
from kelisim.devices.kernels import Gemm, KernelCost
from kelisim.devices.rates import Rates


def gemm_cost(rates: Rates, gemm: Gemm) -> KernelCost:
    size = gemm.batch * (
        gemm.m * gemm.k * SIZE_BYTES[gemm.dtype]
        + gemm.n * gemm.k * SIZE_BYTES[gemm.weight_dtype]
        + gemm.m * gemm.n * SIZE_BYTES[gemm.out_dtype] * (1 + gemm.accumulate)
    )
    compute_s = gemm.flops / rates.matrix_flops(gemm.dtype)
    memory_s = size / rates.memory_bytes_per_s
    bound_by = "compute" if compute_s > memory_s else "memory"
    time_s = rates.kernel_overhead_s + max(compute_s, memory_s)
    return KernelCost(time_s, gemm.flops, size, bound_by)
