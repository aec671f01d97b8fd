"""The time of a GEMM: every tiling is timed at every level, and the fastest is taken."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kelisim.devices.dtypes import SIZE_BYTES
from kelisim.devices.kernels import Gemm, KernelCost
from kelisim.devices.rates import Rates, largest, smooth_max
from kelisim.devices.tiling import ACCUMULATOR_BYTES, STEP_BYTES, Array, Tiler, Tilings, padded

# The least time for a block's step along k: an L2 access, spread over the loads in flight.
_STEP_LATENCY_S = 75e-9
# At the power limit, a byte fetched again from main memory takes the energy of this many 16-bit
# operations from the matrix units. Fitted on the GEMMs of four devices, between 0 and 400.
_FLOPS_PER_REREAD_BYTE = 300
# Widening a narrow weight takes one fused multiply-add, in each block that uses it.
_WIDENING_FLOPS = 2
# Activations arrive in 16 bits, whatever the arithmetic.
_ACTIVATION_BYTES = 2
# Many tilings hide behind the same limit. This trace of their own work picks the leanest.
_TIE_BREAK = 1e-3
_SHAPES_REMEMBERED = 1024


@dataclass(frozen=True, slots=True)
class _OnChip:
    """Each tiling's time at each level of the chip."""

    tilings: Tilings
    compute_s: Array
    shared_s: Array
    sram_s: Array
    slowest_s: Array
    """Of those three, which overlap."""
    store_s: Array
    """A block stores its output after its last product, so nothing on the chip hides that."""
    after_s: Array
    """What overlaps with nothing."""


class GemmModel:
    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._tiler = Tiler(rates.device)
        # Serving asks for thousands of token counts, of which neighbours pad to the same shape.
        self._on_chip = lru_cache(_SHAPES_REMEMBERED)(self._time_on_chip)

    def cost(self, gemm: Gemm) -> KernelCost:
        rates = self._rates
        if rates.tiled and gemm.flops:
            return self._tiled(gemm)
        compute_s = gemm.flops / rates.matrix_flops(gemm.dtype)
        memory_s = rates.stream_s(gemm.bytes)
        busy_s = max(compute_s, memory_s) if rates.lossless else smooth_max(compute_s, memory_s)
        return self._finished(gemm, busy_s, gemm.bytes, {"compute": compute_s, "memory": memory_s})

    def _tiled(self, gemm: Gemm) -> KernelCost:
        rates = self._rates
        cache_tile = self._tiler.cache_tile(gemm)
        moved_bytes = gemm.bytes + cache_tile.reread_bytes
        memory_s = rates.stream_s(moved_bytes)
        costly_bytes = cache_tile.reread_bytes * rates.device.power_limited
        reread_flops = costly_bytes * _FLOPS_PER_REREAD_BYTE * 2 / SIZE_BYTES[gemm.dtype]
        power_s = (gemm.flops + reread_flops) / rates.matrix_flops(gemm.dtype)

        chip = self._on_chip(padded(gemm))
        on_chip_s = np.maximum(chip.slowest_s, power_s) + chip.store_s
        busy_s = smooth_max(on_chip_s, memory_s) + chip.after_s
        best = int(busy_s.argmin())
        levels = {
            "compute": max(chip.compute_s.item(best), power_s),
            "memory": memory_s,
            "shared": chip.shared_s.item(best),
            "l2": chip.sram_s.item(best),
        }
        tiles = self._tiler.describe(chip.tilings, best, cache_tile)
        return self._finished(gemm, busy_s.item(best), moved_bytes, levels, tiles)

    def _time_on_chip(self, gemm: Gemm) -> _OnChip:
        rates, tilings = self._rates, self._tiler.tilings(gemm)
        # A wave takes as long whether or not it fills every unit.
        units = float(rates.device.compute_units)
        slots = np.ceil(tilings.blocks / units) * units
        compute_s = self._compute_s(gemm, tilings, slots)
        shared_s = slots * tilings.shared_bytes / rates.shared_bytes_per_s
        sram_s = np.maximum(
            slots * np.minimum.reduce(tilings.sram_bytes_by_cluster) / rates.sram_bytes_per_s,
            tilings.depth * (SIZE_BYTES[gemm.dtype] / STEP_BYTES * _STEP_LATENCY_S),
        )
        slowest_s = np.maximum(np.maximum(compute_s, shared_s), sram_s)
        store_s = slots * tilings.output_values * (gemm.output_value_bytes / rates.sram_bytes_per_s)
        after_s = self._reduction_s(gemm, tilings) + (compute_s + sram_s) * _TIE_BREAK
        return _OnChip(tilings, compute_s, shared_s, sram_s, slowest_s, store_s, after_s)

    def _compute_s(self, gemm: Gemm, tilings: Tilings, slots: Array) -> Array:
        rates = self._rates
        # Efficiency is mostly lost to the power limit, on which an idle unit does not draw.
        busy_s, idle_s = 2 / rates.matrix_flops(gemm.dtype), 2 / rates.burst_flops(gemm.dtype)
        product_s = tilings.blocks * (busy_s - idle_s) + slots * idle_s
        weight_s = tilings.rows * product_s
        if SIZE_BYTES[gemm.weight_dtype] < SIZE_BYTES[gemm.dtype]:
            weight_s += slots * (_WIDENING_FLOPS / rates.device.vector_flops)
        return tilings.columns * tilings.depth * weight_s

    def _reduction_s(self, gemm: Gemm, tilings: Tilings) -> Array:
        """A second kernel adds up the partial sums of a split k, out of L2."""
        partial_bytes = gemm.batch * gemm.m * gemm.n * ACCUMULATOR_BYTES
        read_s = tilings.splits * (partial_bytes / self._rates.sram_bytes_per_s)
        return np.where(tilings.splits > 1.0, read_s + self._rates.kernel_overhead_s, 0.0)

    def _finished(
        self,
        gemm: Gemm,
        busy_s: float,
        moved_bytes: float,
        levels: dict[str, float],
        tiles: str = "",
    ) -> KernelCost:
        """Adds the fixed cost, and the kernel that quantises the activations."""
        rates = self._rates
        fixed_s = rates.kernel_overhead_s
        if gemm.quantised and not (gemm.prequantised or rates.lossless):
            row_bytes = gemm.k * (_ACTIVATION_BYTES + SIZE_BYTES[gemm.dtype])
            pass_bytes = gemm.batch * gemm.m * row_bytes
            # One unit scans a row for its scale and then converts it, however few the rows.
            row_s = 2 * row_bytes * rates.device.compute_units / rates.sram_bytes_per_s
            pass_s = pass_bytes / rates.quantise_bytes_per_s
            busy_s += pass_s + row_s
            moved_bytes += pass_bytes
            levels["memory"] += pass_s
            fixed_s *= 2
        bound_by = largest(levels | {"launch": fixed_s})
        return KernelCost(busy_s + fixed_s, gemm.flops, moved_bytes, bound_by, tiles)
