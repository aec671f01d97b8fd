"""LLM-Inference-Bench's comparison of accelerators, over batch and length."""

from _common import read_options
from _inference_bench import compare

DEPLOYMENTS = {
    "A100": {"system.device": "a100-40gb", "stack": "vllm-2024"},
    "H100": {"system.device": "h100-sxm", "stack": "vllm-2024"},
    "GH200": {"system.device": "gh200", "stack": "vllm-2024"},
    "MI250 die": {"system.device": "mi250", "stack": "vllm-rocm-2024"},
    "MI300X": {"system.device": "mi300x", "stack": "vllm-rocm-2024"},
    "Gaudi2": {"system.device": "gaudi2", "stack": "optimum-habana"},
    "8 SN40L": {"system.device": "sn40l", "stack": "sambaflow", "parallel.tp": 8},
}
MEASURED = {("H100", "A100"): "1.77", ("GH200", "H100"): "1.12", ("Gaudi2", "H100"): "about 1"}

compare("Llama 3 8B on seven accelerators", DEPLOYMENTS, MEASURED, read_options(__doc__))
