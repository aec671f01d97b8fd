"""The effects that LLM-Inference-Bench measured (arXiv 2411.00136), beside the simulator's.

Each figure is how many times faster the first deployment serves a batch than the second.
"""

from typing import Any, NamedTuple

import kelisim

Settings = dict[str, Any]

BASE = {
    "model": "llama3-8b",
    "stack": "tensorrt-llm-2024",
    "system": {"device": "a100-40gb", "devices_per_node": 4},
    "inference": {"precision": "fp16", "batch": 1, "input_len": 1024, "output_len": 1024},
}
# The shape of the 68M-parameter Llama that the study drafts with.
DRAFT = {"layers": 2, "hidden": 768, "heads": 12, "ffn": 3072, "vocab": 32000, "mlp": "swiglu"}


class Effect(NamedTuple):
    name: str
    measured: str
    both: Settings
    first: Settings
    second: Settings

    def speedup(self) -> float:
        first, second = (
            kelisim.simulate(kelisim.load(BASE, self.both | own)).total_s
            for own in (self.first, self.second)
        )
        return second / first


def batch(size: int, length: int = 1024) -> Settings:
    return {"inference.batch": size, "inference.input_len": length, "inference.output_len": length}


def quantised(precision: str) -> Settings:
    return {"inference.precision": precision, "inference.kv_precision": precision}


MHA, MOE = {"model": "llama2-7b"}, {"model": "mixtral-8x7b"}
TP, PP = {"parallel.tp": 4}, {"parallel.pp": 4}
VLLM = {"stack": "vllm-2024"}
H100 = VLLM | {"system.device": "h100-sxm"}
GAUDI = MHA | {"stack": "optimum-habana", "system.device": "gaudi2", "inference.precision": "bf16"}
NO_CACHE = {"inference.kv_cache": False}
DRAFTING = {"inference.speculative": {"draft_model": DRAFT, "tokens": 3, "acceptance": 0.5}}
SMALL_BLOCKS = {"inference.block_size": 8}

EFFECTS = [
    Effect("GQA against MHA, batch 32", "1.86", batch(32), {}, MHA),
    Effect("GQA against MHA, batch 1", "0.93", batch(1, 256), {}, MHA),
    Effect("Mixtral against a dense 70B", "3.0", TP, MOE, {"model": "llama2-70b"}),
    Effect("Mistral 7B against Mixtral", "1.5", TP, {"model": "mistral-7b"}, MOE),
    Effect("TP 4 against TP 2 x PP 2", "1.30", batch(64), TP, {"parallel.tp": 2, "parallel.pp": 2}),
    Effect("TP 4 against PP 4", "1.94", batch(64), TP, PP),
    Effect("One stage against four, batch 1", "1.02", MHA, {}, PP),
    Effect("Mixtral, TP 4 against EP 2", "1.25", MOE | TP, {}, {"parallel.ep": 2}),
    Effect("Mixtral, TP 4 against EP 4", "1.67", MOE | TP, {}, {"parallel.ep": 4}),
    Effect("Mixtral, TP 4 against PP 4", "2.47", MOE, TP, PP),
    Effect("TP 4 against TP 1, batch 1", "2.1", MHA, TP, {}),
    Effect("FP8 against FP16 on H100", "1.22", H100 | batch(16), quantised("fp8"), {}),
    Effect("INT8 against FP16 on A100", "1.55", batch(16), quantised("int8"), {}),
    Effect("KV cache on against off, 128", "1.85", GAUDI | batch(1, 128), {}, NO_CACHE),
    Effect("KV cache on against off, 512", "7.2", GAUDI | batch(1, 512), {}, NO_CACHE),
    Effect("Blocks of 16 against 8", "up to 1.25", VLLM | batch(64), {}, SMALL_BLOCKS),
    Effect("Speculation, batch 1", "1.05 to 1.39", VLLM | MHA | batch(1, 256), DRAFTING, {}),
    Effect("Speculation, batch 64", "0.56", VLLM | MHA | batch(64, 256), DRAFTING, {}),
]

if __name__ == "__main__":
    print(f"{'speed-up':34}{'measured':>13}{'simulated':>11}")
    for effect in EFFECTS:
        print(f"{effect.name:34}{effect.measured:>13}{effect.speedup():11.2f}")
