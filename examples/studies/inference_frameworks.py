"""LLM-Inference-Bench's comparison of frameworks, over batch and length."""

from _common import read_options
from _inference_bench import compare

STACKS = {
    "TensorRT-LLM": "tensorrt-llm-2024",
    "vLLM": "vllm-2024",
    "DeepSpeed-MII": "deepspeed-mii",
    "llama.cpp": "llama.cpp",
}
DEPLOYMENTS = {name: {"system.device": "a100-40gb", "stack": each} for name, each in STACKS.items()}
MEASURED = {
    ("TensorRT-LLM", "vLLM"): "1.13 to 1.31",
    ("vLLM", "DeepSpeed-MII"): "1.3",
    ("vLLM", "llama.cpp"): "1.3",
}

compare("Llama 3 8B on one A100, by framework", DEPLOYMENTS, MEASURED, read_options(__doc__))
