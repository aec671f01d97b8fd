# Two chunks on each stage, with weights gathered and gradients reduced beside the passes.
name: interleaved 1F1B with overlapped data parallelism
model: {base: llama2-7b, layers: 16}
system: {device: h100-sxm}
parallel: {tp: 2, pp: 4, dp: 8}
training:
  seq_len: 4096
  global_batch: 64
  schedule: interleaved
  virtual_stages: 2
  zero_stage: 1
  dp_overlap: true
