# A chat service: random arrivals, varied lengths, a shared system prompt and an SLO.
model: llama3-8b
system: {device: h100-sxm}
inference:
  rate: 12
  count: 600
  input_len: {mean: 1200, sigma: 0.6}
  output_len: {mean: 150, sigma: 0.5}
  shared_prefix_len: 256
  slo: {ttft: 500 ms, tpot: 30 ms}
