"""The knee in p99 TTFT as the arrival rate rises, and what chunked prefill does for p99 ITL."""

from pathlib import Path

import kelisim

CHAT = Path(__file__).with_name("chat.yaml")
LONG_PROMPTS = {"inference.input_len": 8000, "inference.rate": 1.5, "inference.count": 100}

print("requests/s  p99 TTFT")
for rate in (10, 20, 30, 40, 50):
    result = kelisim.simulate(kelisim.load(CHAT, {"inference.rate": rate}))
    print(f"{rate:10}{result.ttft_s.p99:8.2f} s")

print("\nprompts of 8,000 tokens   p99 ITL  p99 TTFT")
for name, change in {
    "whole": {"inference.chunked_prefill": False},
    "in chunks of 512": {"inference.max_batched_tokens": 512},
}.items():
    result = kelisim.simulate(kelisim.load(CHAT, LONG_PROMPTS | change))
    print(f"{name:23}{1e3 * result.itl_s.p99:7.0f} ms{1e3 * result.ttft_s.p99:7.0f} ms")
