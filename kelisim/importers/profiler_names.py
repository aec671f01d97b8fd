"""What kind of work a GPU operation is, going by its name."""

import re
from functools import lru_cache

from kelisim.importers.profiler_trace import Operation

COMPUTE_KINDS = ("gemm", "attention", "other")
UNNAMED = "collective"
"""RCCL runs every collective in one generic kernel."""
COLLECTIVE_KINDS = (
    "all_reduce",
    "reduce_scatter",
    "all_gather",
    "all_to_all",
    "broadcast",
    "send_recv",
    UNNAMED,
)
HOST_COPY = "host_copy"
SYNC = "sync"
"""The host waiting for the GPU, which is no work of the GPU's."""

# The first match decides. PyTorch's own kernels are named after the operators around them, and
# attention kernels are built from GEMM templates, hence the order.
_PATTERNS = {
    SYNC: r"^(stream|event|context) (sync|wait)",
    HOST_COPY: r"^memcpy.*(htod|dtoh)|^copy(hosttodevice|devicetohost)",
    "other": r"elementwise|^triton_(poi|red|per|for)_|reshape_and_cache|concat_and_cache|^mem",
    UNNAMED: r"[nr]ccl\w*kernel|msccl|^rccl_|cross_device_reduce|userbuffers|deep_ep::|nvshmem"
    r"|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all",
    "attention": r"flash_(fwd|bwd)|flash_?attn|flash::|fmha|sdpa|attention|(?<![a-z])attn"
    r"|batch(prefill|decode)|mergestates|(?<![a-z])mla(?![a-z])|compute_dot_do_o|kernel_mha",
    "gemm": r"gemm|gemv|nvjet|xmma|^cijk_|matmul|splitkreduce|marlin|machete|fused_moe_kernel"
    r"|^triton_tem_|(?<![a-z])b?mm_|tensorop|scudnn",
}
_COLLECTIVE_PATTERNS = {
    "all_reduce": r"all_?reduce|cross_device_reduce|barrier",
    "reduce_scatter": r"reduce_?scatter|userbuffers\w*_rs",
    "all_gather": r"all_?gather|userbuffers\w*_ag",
    "all_to_all": r"all_?to_?all|deep_ep::",
    "broadcast": r"broadcast",
    "send_recv": r"send|recv",
}
_LONGEST_NAME_READ = 2000


def kind_of(operation: Operation) -> str:
    return _kind(operation.name[:_LONGEST_NAME_READ], operation.collective)


@lru_cache(maxsize=1 << 14)
def _kind(name: str, collective: str) -> str:
    # A kernel that calls itself a GEMM may go on to name the layer that it serves.
    kind = "gemm" if name.startswith("gemm") else _first_match(_PATTERNS, name) or "other"
    if kind != UNNAMED:
        return kind
    # NCCL runs an all-to-all as sends and receives, so PyTorch's name for it comes first.
    names = (_first_match(_COLLECTIVE_PATTERNS, text) for text in (collective, name))
    return next(filter(None, names), UNNAMED)


def _first_match(patterns: dict[str, str], text: str) -> str | None:
    text = text.lower()
    return next((kind for kind, pattern in patterns.items() if re.search(pattern, text)), None)
