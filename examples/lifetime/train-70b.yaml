# A plan replaces the hardware, and a workload's `devices` the data parallelism.
model: llama3-70b
system: {device: h100-sxm}
parallel: {tp: 8, pp: 4, dp: 64}
training:
  seq_len: 8192
  global_batch: 2048
  sequence_parallel: true
  zero_stage: 1
  dp_overlap: true
