"""What a device can be asked to do: the shapes of kernel, and what one costs."""

from dataclasses import dataclass

from kelisim.devices.dtypes import SIZE_BYTES, DType

# Backward has four matrix products for the forward's two, and computes the scores again.
BACKWARD_ATTENTION_FLOPS = 2.5


@dataclass(frozen=True, slots=True)
class Gemm:
    """C[m,n] = A[m,k] x B[k,n], `batch` times in one launch. With m = 1 it is a GEMV."""

    m: int
    n: int
    k: int
    dtype: DType
    """Of A, and of the arithmetic."""
    weight_dtype: DType
    """Of B, which is widened on the fly if it is narrower than A."""
    out_dtype: DType
    batch: float = 1
    """Fractional where it is an expected number of experts."""
    accumulate: bool = False
    """C is read and added to, as a weight gradient is."""
    prequantised: bool = False
    """Narrow operands are there already, from the GEMMs before."""
    scale_bytes: float = 0
    """For each value of B, its share of the scales that are stored with it."""

    @property
    def flops(self) -> float:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> float:
        """The compulsory traffic: each operand and the output, once."""
        weight_bytes = SIZE_BYTES[self.weight_dtype] + self.scale_bytes
        operands = self.m * SIZE_BYTES[self.dtype] + self.n * weight_bytes
        return self.batch * (operands * self.k + self.m * self.n * self.output_value_bytes)

    @property
    def output_value_bytes(self) -> float:
        """Moved for each value of C."""
        return SIZE_BYTES[self.out_dtype] * (2 if self.accumulate else 1)

    @property
    def quantised(self) -> bool:
        """Whether the arithmetic is narrower than the 16 bits in which activations arrive."""
        return SIZE_BYTES[self.dtype] < 2


@dataclass(frozen=True, slots=True)
class Heads:
    """The attention heads that one device holds for one layer."""

    heads: int
    kv_heads: int
    qk_dim: int
    v_dim: int
    kv_values_per_token: int
    """Values read for each cached token: K and V of every KV head, or one shared latent."""
    dtype: DType
    kv_dtype: DType
    apart: bool = False
    """Each query head reads the cache for itself, and not together with those of its KV head."""

    def work(self, queries: float, keys: float, pairs: float) -> tuple[float, float]:
        """FLOPs, and the bytes of the cache and of the queries and their output."""
        width = self.heads * (self.qk_dim + self.v_dim)
        cache_bytes = keys * self.kv_values_per_token * SIZE_BYTES[self.kv_dtype]
        return 2 * pairs * width, cache_bytes + queries * width * SIZE_BYTES[self.dtype]


@dataclass(frozen=True, slots=True)
class Attention:
    """Fused causal attention: the last `query_len` of `kv_len` tokens attend, in each sequence."""

    heads: Heads
    sequences: int
    query_len: int
    kv_len: int
    window: int = 0
    """The most keys that one query sees; 0 for all before it."""
    backward: bool = False

    @property
    def pairs(self) -> float:
        """Query-key pairs under the causal mask and the window, for one head."""
        first = self.kv_len - self.query_len
        return self.sequences * (self._pairs_up_to(self.kv_len) - self._pairs_up_to(first))

    @property
    def keys(self) -> int:
        """Cached tokens that some query sees, over all sequences."""
        reach = (self.window or self.kv_len) + self.query_len - 1
        return self.sequences * min(self.kv_len, reach)

    @property
    def flops(self) -> float:
        forward = 2 * self.pairs * self.heads.heads * (self.heads.qk_dim + self.heads.v_dim)
        return BACKWARD_ATTENTION_FLOPS * forward if self.backward else forward

    def _pairs_up_to(self, tokens: int) -> float:
        growing = min(tokens, self.window or tokens)
        return growing * (growing + 1) / 2 + (tokens - growing) * growing


@dataclass(frozen=True, slots=True)
class Elementwise:
    """A kernel that streams through memory once: a norm, an activation, an optimizer step."""

    bytes: float
    """Read plus written."""
    flops: float = 0
    on_host: bool = False
    """The CPU runs it in the host's memory, while the device waits."""


@dataclass(frozen=True, slots=True)
class Fused:
    """A dataflow section: kernels laid out on the chip together, which hand values on in SRAM."""

    members: tuple[tuple[Gemm | Attention | Elementwise, float], ...]
    """Each with the share of it that runs here."""
    edge_bytes: float = 0
    """Activations that are read from DRAM or left there."""


@dataclass(frozen=True, slots=True)
class TileExchange:
    """The tiles of a bulk-synchronous chip send each other a product's operands and sums."""

    before: Gemm


@dataclass(frozen=True, slots=True)
class Sync:
    """They all wait for the last of them."""


Kernel = Gemm | Attention | Elementwise | Fused | TileExchange | Sync


@dataclass(frozen=True, slots=True)
class KernelCost:
    time_s: float
    flops: float
    bytes: float
    """Moved to and from main memory."""
    bound_by: str
    """`compute`, `shared`, `l2`, `memory`, `host`, `exchange`, `sync`, or `launch` where the fixed
    cost is largest."""
    tiles: str = ""
    """The chosen tiling at each level, for people to read."""
