model: ours
system: {device: next-gpu}
parallel: {tp: 2, dp: 2}
inference:
  precision: fp8
  input_len: {mean: 400, sigma: 0.5}
  output_len: {min: 8, max: 32}
  rate: 20
  count: 12
  seed: 1
  slo: {ttft: 500 ms, tpot: 50 ms, attainment: 0.9}
