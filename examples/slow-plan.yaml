# A first guess at Llama 3 8B on four nodes. docs/gaps.md makes it faster.
model: llama3-8b
system: {device: a100-80gb, devices: 32}
parallel: {tp: 2, pp: 4}
training:
  seq_len: 4096
  global_batch: 32
  sequence_parallel: true
  zero_stage: 1
