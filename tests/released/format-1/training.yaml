name: a stored training step
model: ours
stack: our-megatron
system:
  preset: dgx-h100
  device: next-gpu
  devices: 16
  nic: {bandwidth: 200 Gb/s, per_node: 4}
  topology: {kind: fat-tree, oversubscription: 2}
  power_cap: 600 W
  costs: {years: 4, electricity: 0.12}
  stragglers: [{rank: 5, slowdown: 1.2}]
parallel: {tp: 2, pp: 2}
training:
  seq_len: 2048
  global_batch: 16
  schedule: interleaved
  virtual_stages: 2
  recompute: selective
  sequence_parallel: true
  zero_stage: 1
  dp_overlap: true
  offload: [optimizer]
  tokens: 1e11
