ideal:
  description: No losses. Every efficiency is 1, and every overhead and latency is 0.
  lossless: true

megatron-2022:
  description: Megatron-LM from 2020 to 2022, before fused attention and overlapped communication.
  sources: ["Narayanan et al., arXiv 2104.04473", "Korthikanti et al., arXiv 2205.05198"]
  workload: training
  compute_efficiency: 0.95
  layer_overhead: 1 ms
  step_overhead: 20 ms
  collective_overhead: 10 us
  overlap_slowdown: 1.1
  defaults: {flash_attention: false, pp_scatter_gather: true, pp_overlap: false}

megatron-core:
  description: Megatron Core with Transformer Engine, from 2024.
  sources: ["NVIDIA/Megatron-LM d98e8a64dd"]
  workload: training
  compute_efficiency: 0.95
  layer_overhead: 1 ms
  step_overhead: 20 ms
  collective_overhead: 10 us
  overlap_slowdown: 1.1
