"""The knee in p99 TTFT as the arrival rate rises, and what chunked prefill does for p99 ITL."""

from pathlib import Path

import kelisim

CHAT = Path(__file__).with_name("chat.yaml")
LONG_PROMPTS = {"inference.input_len": 8000, "inference.rate": 1.5, "inference.count": 100}

print("| Requests/s | p99 TTFT, s |\n| --- | --- |")
for rate in (10, 20, 30, 40, 50):
    result = kelisim.simulate(kelisim.load(CHAT, {"inference.rate": rate}))
    print(f"| {rate} | {result.ttft_s.p99:.2f} |")

print("\n| Prompts of 8,000 tokens | p99 ITL, ms | p99 TTFT, ms |\n| --- | --- | --- |")
for name, change in {
    "whole": {"inference.chunked_prefill": False},
    "in chunks of 512": {"inference.max_batched_tokens": 512},
}.items():
    result = kelisim.simulate(kelisim.load(CHAT, LONG_PROMPTS | change))
    print(f"| {name} | {1e3 * result.itl_s.p99:.0f} | {1e3 * result.ttft_s.p99:.0f} |")
