"""Fused attention, from four totals over the sequences of one launch."""

from collections.abc import Callable

from kelisim.devices.dtypes import SIZE_BYTES
from kelisim.devices.kernels import Attention, Heads, KernelCost
from kelisim.devices.rates import Rates

MixedAttention = Callable[[int, float, float, float], float]
"""(sequences, query tokens, cached tokens read, query-key pairs per head) to seconds."""


def attention_time(rates: Rates, heads: Heads, backward: bool = False) -> MixedAttention:
    pair_s = 2 * heads.heads * (heads.qk_dim + heads.v_dim) / rates.attention_flops(heads.dtype)
    pair_s *= 2.5 if backward else 1
    key_s = heads.kv_values_per_token * SIZE_BYTES[heads.kv_dtype]
    key_s /= rates.cache_bytes_per_s(heads.kv_dtype)
    query_s = heads.heads * (heads.qk_dim + heads.v_dim) * 2 / rates.memory_bytes_per_s + key_s
    fixed_s = rates.attention_overhead_s

    def time_s(sequences: int, queries: float, keys: float, pairs: float) -> float:
        return fixed_s + max(pairs * pair_s, keys * key_s + queries * query_s)

    return time_s


def attention_cost(rates: Rates, kernel: Attention) -> KernelCost:
    seen = min(kernel.kv_len, (kernel.window or kernel.kv_len) + kernel.query_len - 1)
    keys = kernel.sequences * seen
    time_s = attention_time(rates, kernel.heads, kernel.backward)(
        kernel.sequences, kernel.sequences * kernel.query_len, keys, kernel.pairs
    )
    size = keys * kernel.heads.kv_values_per_token * SIZE_BYTES[kernel.heads.kv_dtype]
    return KernelCost(time_s, kernel.flops, size, "memory" if kernel.query_len == 1 else "compute")
