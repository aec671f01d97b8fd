# One node prefills and another decodes; each request's KV cache crosses the NICs.
model: llama3-70b
system: {device: h100-sxm, devices_per_node: 4}
parallel: {tp: 4, dp: 2}
inference:
  precision: fp8
  rate: 4
  count: 100
  input_len: {min: 1000, max: 5000}
  output_len: 100
  disaggregated: {prefill_replicas: 1}
