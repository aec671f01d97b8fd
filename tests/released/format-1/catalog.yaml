format: 1
devices:
  next-gpu: {base: h100-sxm, logic_node: n3, dram: hbm3e, price: $40k, memory_efficiency: 0.9}
models:
  ours: {layers: 8, hidden: 2048, heads: 16, kv_heads: 4, ffn: 5632, vocab: 32000, mlp: swiglu}
stacks:
  our-megatron: {base: megatron-core, step_overhead: 50 ms}
