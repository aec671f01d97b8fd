# Written by `kelisim calibrate`; `--catalog` loads it. Times are in seconds.
# `kelisim show NAME` gives each entry in full, and docs/accuracy.md what the constants mean.
format: 1
devices:
  a100-80gb:
    matrix_efficiency: {bf16: 0.7911}
    memory_efficiency: 0.8007
    sram_efficiency: 0.7729
    kernel_overhead: 4.553e-06
    fitted_on: 168 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.7528
    cache_efficiency: {bf16: 0.7841}
    attention_overhead: 1.123e-05
    sustained_efficiency: {bf16: 1.0}
  b200:
    matrix_efficiency: {bf16: 0.6867, fp8: 0.5604}
    memory_efficiency: 0.88
    sram_efficiency: 0.7576
    kernel_overhead: 2.525e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.8944
    cache_efficiency: {bf16: 0.97, fp8: 0.9572}
    attention_overhead: 9.268e-06
    sustained_efficiency: {bf16: 0.8234, fp8: 0.9135}
  gb200:
    matrix_efficiency: {bf16: 0.6688, fp8: 0.5496}
    memory_efficiency: 0.8666
    sram_efficiency: 0.7502
    kernel_overhead: 2.5e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.7991
    cache_efficiency: {bf16: 0.97, fp8: 0.97}
    attention_overhead: 1.045e-05
    sustained_efficiency: {bf16: 0.8585, fp8: 0.9129}
  h100-sxm:
    matrix_efficiency: {bf16: 0.8004, fp8: 0.624}
    memory_efficiency: 0.8999
    sram_efficiency: 0.9261
    kernel_overhead: 2.478e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.8315
    cache_efficiency: {bf16: 0.96, fp8: 0.8227}
    attention_overhead: 1.196e-05
    sustained_efficiency: {bf16: 0.9078, fp8: 1.0}
  h200:
    matrix_efficiency: {bf16: 0.7657, fp8: 0.6376}
    memory_efficiency: 0.9036
    sram_efficiency: 0.9649
    kernel_overhead: 2.541e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.8099
    cache_efficiency: {bf16: 0.9287, fp8: 0.6754}
    attention_overhead: 1.191e-05
    sustained_efficiency: {bf16: 1.0, fp8: 1.0}
  v100-32gb:
    matrix_efficiency: {fp16: 0.8591}
    memory_efficiency: 0.97
    sram_efficiency: 0.6089
    kernel_overhead: 6.396e-06
    fitted_on: 59 gemm rows of deepbench
    sustained_efficiency: {bf16: 0.8442}
  a100-40gb: {memory_efficiency: 0.9127}
  gaudi2: {memory_efficiency: 0.9273}
  gh200: {memory_efficiency: 0.9111}
  mi250: {memory_efficiency: 0.8171}
  mi300x: {memory_efficiency: 0.5766}
  sn40l: {memory_efficiency: 0.9075}
scale_ups:
  nvswitch-2: {launch_latency: 8.87e-06, latency: 9.184e-07, efficiency: 0.7404, low_latency_efficiency: 0.8652,
    switch_latency: 7.0e-05, switch_efficiency: 0.8, custom_latency: 5.359e-06, custom_efficiency: 0.8912}
  nvswitch-4: {launch_latency: 8.278e-06, latency: 1.268e-06, efficiency: 0.7442, low_latency_efficiency: 0.8279,
    switch_latency: 9.262e-05, switch_efficiency: 0.7449, custom_latency: 7.027e-06, custom_efficiency: 0.4298}
  nvl72: {launch_latency: 8.337e-06, latency: 1.256e-06, efficiency: 0.7469, low_latency_efficiency: 0.8169,
    switch_latency: 4.587e-05, switch_efficiency: 0.819, custom_latency: 5.2e-06, custom_efficiency: 0.3938}
  nvswitch-3: {launch_latency: 5.124e-06, latency: 8.485e-07, efficiency: 0.8104, low_latency_efficiency: 0.9586,
    switch_latency: 7.502e-05, switch_efficiency: 0.8392, custom_latency: 4.523e-06, custom_efficiency: 0.7584}
  infinity-fabric-mi300x: {launch_latency: 7.58e-06, latency: 4.435e-07, efficiency: 0.7254, low_latency_efficiency: 0.7656,
    switch_latency: 7.0e-05, switch_efficiency: 0.8, custom_latency: 5.0e-06, custom_efficiency: 0.8}
nics:
  connectx-6: {latency: 9.068e-06, peer_overhead: 5.425e-06, post_overhead: 1.642e-06, efficiency: 0.9091,
    point_to_point_efficiency: 0.916}
  connectx-7: {latency: 6.166e-06, peer_overhead: 4.644e-06, post_overhead: 5.227e-06, efficiency: 1.0,
    point_to_point_efficiency: 0.9067}
stacks:
  gpt-fast:
    compute_efficiency: 0.8598
    attention_efficiency: 0.8229
    memory_efficiency: 1.0
    step_overhead: 2.788e-05
    layer_overhead: 0.0002618
    collective_overhead: 6.45e-07
    sequence_overhead: 1.543e-08
    prompt_overhead: 0.00572
    validation:
      fitted_on: [gpt-fast]
      runs: {a100-80gb: 24}
      error: {a100-80gb: 0.105}
      ranges:
        hidden: [4096, 16384]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [5, 5]
        output_len: [200, 200]
        batch: [1, 1]
      features: [experts, int4, int8]
  tensorrt-llm-2025:
    compute_efficiency: 1.0
    attention_efficiency: 1.0
    memory_efficiency: 0.829
    step_overhead: 0.0005457
    layer_overhead: 0.0002011
    collective_overhead: 3.485e-06
    sequence_overhead: 1.203e-06
    prompt_overhead: 0.00404
    validation:
      fitted_on: [inferencemax, nim, trtllm-1.x]
      runs: {a100-80gb: 13, b200: 26, gb200: 8, h100-sxm: 31, h200: 41}
      error: {a100-80gb: 0.051, b200: 0.077, gb200: 0.123, h100-sxm: 0.083, h200: 0.141}
      ranges:
        hidden: [4096, 16384]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [128, 20000]
        batch: [1, 3000]
        output_len: [128, 2048]
      features: [experts, fp4, fp8]
  vllm-2025:
    compute_efficiency: 1.0
    attention_efficiency: 0.775
    memory_efficiency: 0.9855
    step_overhead: 0.0001747
    layer_overhead: 0.0002618
    collective_overhead: 2.124e-06
    sequence_overhead: 2.563e-05
    prompt_overhead: 0.01067
    validation:
      fitted_on: [inferencemax]
      runs: {b200: 7, h100-sxm: 17, h200: 5}
      error: {b200: 0.062, h100-sxm: 0.074, h200: 0.034}
      ranges:
        hidden: [8192, 8192]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [922, 7373]
        batch: [4, 64]
      features: [fp4, fp8]
  deepspeed-mii:
    compute_efficiency: 0.8575
    memory_efficiency: 0.9014
    step_overhead: 0.0005764
    layer_overhead: 0.0002824
    collective_overhead: 2.221e-05
    sequence_overhead: 9.345e-05
    prompt_overhead: 0.005258
    head_read_efficiency: 0.3851
    validation:
      fitted_on: [lib]
      runs: {a100-40gb: 25}
      error: {a100-40gb: 0.1}
      ranges:
        hidden: [4096, 8192]
        tp: [1, 4]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [128, 2048]
        batch: [1, 64]
      features: [experts]
  llama.cpp:
    compute_efficiency: 0.6552
    memory_efficiency: 0.6532
    step_overhead: 0.001501
    layer_overhead: 0.0001746
    collective_overhead: 3.18e-05
    sequence_overhead: 0.0001766
    prompt_overhead: 0.005747
    head_read_efficiency: 0.7667
    validation:
      fitted_on: [lib]
      runs: {a100-40gb: 3, gh200: 2, h100-sxm: 3, mi300x: 4}
      error: {a100-40gb: 0.227, gh200: 0.055, h100-sxm: 0.111, mi300x: 0.512}
      ranges:
        hidden: [3584, 4096]
        tp: [1, 1]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [128, 2048]
        batch: [1, 1]
      features: [experts]
  tensorrt-llm-2024:
    compute_efficiency: 1.0
    memory_efficiency: 0.9488
    step_overhead: 6.806e-05
    layer_overhead: 8.728e-05
    collective_overhead: 1.928e-05
    sequence_overhead: 1.153e-06
    prompt_overhead: 0.001659
    head_read_efficiency: 1.0
    validation:
      fitted_on: [lib, trtllm-0.8]
      runs: {a100-40gb: 46, a100-80gb: 12, gh200: 17, h100-sxm: 36, h200: 12}
      error: {a100-40gb: 0.115, a100-80gb: 0.101, gh200: 0.082, h100-sxm: 0.085, h200: 0.121}
      ranges:
        hidden: [3584, 8192]
        tp: [1, 8]
        pp: [1, 4]
        input_len: [128, 2048]
        output_len: [1, 2048]
        batch: [1, 1024]
      features: [experts, fp8, int8]
  vllm-2024:
    compute_efficiency: 1.0
    memory_efficiency: 1.0
    step_overhead: 0.00156
    layer_overhead: 0.0003877
    collective_overhead: 1.241e-05
    sequence_overhead: 4.681e-05
    prompt_overhead: 0.002555
    head_read_efficiency: 0.9825
    validation:
      fitted_on: [lib]
      runs: {a100-40gb: 26, gh200: 12, h100-sxm: 44}
      error: {a100-40gb: 0.063, gh200: 0.068, h100-sxm: 0.04}
      ranges:
        hidden: [3584, 8192]
        tp: [1, 4]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [1, 2048]
        batch: [1, 64]
      features: [experts, fp8]
  optimum-habana:
    compute_efficiency: 0.8107
    attention_efficiency: 0.8173
    memory_efficiency: 1.0
    step_overhead: 0.0003439
    layer_overhead: 8.728e-05
    collective_overhead: 1.09e-05
    sequence_overhead: 9.507e-06
    prompt_overhead: 0.005626
    validation:
      fitted_on: [lib]
      runs: {gaudi2: 24}
      error: {gaudi2: 0.068}
      ranges:
        hidden: [3584, 8192]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [128, 2048]
        batch: [1, 64]
      features: []
  vllm-rocm-2024:
    compute_efficiency: 0.5358
    memory_efficiency: 0.5827
    step_overhead: 0.0007661
    layer_overhead: 0.0003491
    collective_overhead: 4.6e-05
    sequence_overhead: 0.0001033
    prompt_overhead: 0.02296
    head_read_efficiency: 1.0
    validation:
      fitted_on: [lib]
      runs: {mi250: 24, mi300x: 20}
      error: {mi250: 0.098, mi300x: 0.158}
      ranges:
        hidden: [3584, 8192]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [1, 2048]
        batch: [1, 256]
      features: [experts]
  sambaflow:
    compute_efficiency: 0.9324
    attention_efficiency: 0.3273
    memory_efficiency: 0.9717
    step_overhead: 3.824e-05
    layer_overhead: 1.0e-06
    collective_overhead: 1.0e-07
    sequence_overhead: 7.948e-05
    prompt_overhead: 0.005036
    validation:
      fitted_on: [lib]
      runs: {sn40l: 12}
      error: {sn40l: 0.101}
      ranges:
        hidden: [4096, 8192]
        tp: [8, 8]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [128, 2048]
        batch: [1, 32]
      features: []
  tensorrt-llm-2023:
    compute_efficiency: 0.865
    memory_efficiency: 0.9963
    step_overhead: 0.0002966
    layer_overhead: 8.728e-05
    collective_overhead: 1.438e-05
    sequence_overhead: 1.376e-05
    prompt_overhead: 0.01822
    head_read_efficiency: 0.7744
    validation:
      fitted_on: [nemo, optimus]
      runs: {a100-80gb: 17, h100-sxm: 17}
      error: {a100-80gb: 0.043, h100-sxm: 0.04}
      ranges:
        hidden: [4096, 8192]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [128, 200]
        output_len: [20, 200]
        batch: [1, 8]
      features: []
  vllm-rocm-2025:
    compute_efficiency: 1.0
    attention_efficiency: 1.0
    memory_efficiency: 1.0
    step_overhead: 0.0001548
    layer_overhead: 0.0003498
    collective_overhead: 1.764e-06
    sequence_overhead: 1.807e-05
    prompt_overhead: 0.005559
    validation:
      fitted_on: [rocm]
      runs: {mi300x: 20}
      error: {mi300x: 0.084}
      ranges:
        hidden: [8192, 16384]
        tp: [8, 8]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [2048, 2048]
        batch: [1, 128]
      features: [fp8]
  vllm-2023:
    compute_efficiency: 0.7312
    memory_efficiency: 1.0
    step_overhead: 0.0005156
    layer_overhead: 0.0003788
    collective_overhead: 4.245e-05
    sequence_overhead: 0.0001666
    prompt_overhead: 0.006424
    head_read_efficiency: 0.8487
    validation:
      fitted_on: [splitwise]
      runs: {a100-80gb: 14, h100-sxm: 14}
      error: {a100-80gb: 0.094, h100-sxm: 0.054}
      ranges:
        hidden: [8192, 8192]
        tp: [2, 8]
        pp: [1, 1]
        input_len: [128, 8192]
        output_len: [128, 256]
        batch: [1, 64]
      features: []
  megatron-2022:
    compute_efficiency: 0.9543
    attention_efficiency: 0.8992
    memory_efficiency: 0.9797
    fabric_efficiency: 0.8598
    replica_spread: 0.02509
    step_overhead: 0.01749
    layer_overhead: 0.000519
    collective_overhead: 0.0001118
    validation:
      fitted_on: [bigscience-v100-2021, korthikanti-2022, megatron-2020, narayanan-2021]
      runs: {a100-40gb: 4, a100-80gb: 16, v100-32gb: 8}
      error: {a100-40gb: 0.047, a100-80gb: 0.026, v100-32gb: 0.103}
      ranges:
        hidden: [1920, 25600]
        tp: [1, 8]
        pp: [1, 64]
        devices: [1, 3072]
        seq_len: [1024, 2048]
      features: [1f1b, interleaved]
  megatron-deepspeed:
    compute_efficiency: 0.9528
    attention_efficiency: 0.8992
    memory_efficiency: 1.0
    fabric_efficiency: 0.7678
    replica_spread: 0.03283
    step_overhead: 0.01086
    layer_overhead: 0.0004503
    collective_overhead: 0.0001868
    validation:
      fitted_on: [bloom-2022, vtrain-2024]
      runs: {a100-40gb: 3, a100-80gb: 31}
      error: {a100-40gb: 0.207, a100-80gb: 0.095}
      ranges:
        hidden: [1024, 14336]
        tp: [1, 16]
        pp: [1, 32]
        devices: [2, 512]
        seq_len: [1024, 2048]
      features: [1f1b]
  megatron-2023:
    compute_efficiency: 0.9112
    attention_efficiency: 0.8992
    memory_efficiency: 0.8217
    fabric_efficiency: 0.8646
    replica_spread: 0.023
    step_overhead: 0.02467
    layer_overhead: 0.0005196
    collective_overhead: 0.0001291
    validation:
      fitted_on: [zero-bubble-2024]
      runs: {a100-80gb: 24, gh200: 1, mi250: 2}
      error: {a100-80gb: 0.028, gh200: 0.457, mi250: 0.147}
      ranges:
        hidden: [2048, 6144]
        tp: [1, 1]
        pp: [1, 32]
        devices: [4, 32]
        seq_len: [1024, 2048]
      features: [1f1b, interleaved, zb-h1, zb-v]
  fsdp:
    compute_efficiency: 0.9263
    attention_efficiency: 0.6822
    memory_efficiency: 0.689
    fabric_efficiency: 0.7818
    replica_spread: 0.02027
    step_overhead: 0.03638
    layer_overhead: 0.0005202
    collective_overhead: 0.0001383
    validation:
      fitted_on: [llm-foundry-2023]
      runs: {a100-40gb: 7, a100-80gb: 1, h100-sxm: 12}
      error: {a100-40gb: 0.045, a100-80gb: 0.059, h100-sxm: 0.058}
      ranges:
        hidden: [768, 8192]
        tp: [1, 1]
        pp: [1, 1]
        devices: [8, 512]
        seq_len: [512, 65536]
      features: [fp8, zero_stage 2, zero_stage 3]
  nanotron:
    compute_efficiency: 0.9233
    attention_efficiency: 0.7736
    memory_efficiency: 0.8216
    fabric_efficiency: 0.5666
    replica_spread: 0.0283
    step_overhead: 0.01904
    layer_overhead: 0.0005199
    collective_overhead: 0.0002311
    validation:
      fitted_on: [ultrascale-2025]
      runs: {h100-sxm: 8}
      error: {h100-sxm: 0.202}
      ranges:
        hidden: [2048, 3072]
        tp: [1, 8]
        pp: [1, 1]
        devices: [8, 512]
        seq_len: [4096, 4096]
      features: []
  nemo:
    compute_efficiency: 0.9507
    attention_efficiency: 1.2
    memory_efficiency: 0.8553
    fabric_efficiency: 0.789
    replica_spread: 0.02095
    step_overhead: 0.0252
    layer_overhead: 0.0005191
    collective_overhead: 8.658e-05
    validation:
      fitted_on: [dgxc-2025, megatron-bridge-2025, nemo-2024]
      runs: {b200: 2, gb200: 4, h100-sxm: 20}
      error: {b200: 0.093, gb200: 0.044, h100-sxm: 0.049}
      ranges:
        hidden: [4096, 16384]
        tp: [1, 8]
        pp: [1, 8]
        devices: [8, 2048]
        seq_len: [2048, 8192]
      features: [cp, experts, fp8, interleaved]
  megatron-core:
    compute_efficiency: 0.9071
    attention_efficiency: 0.9708
    memory_efficiency: 0.8365
    fabric_efficiency: 0.85
    replica_spread: 0.02383
    step_overhead: 0.01733
    layer_overhead: 0.0005187
    collective_overhead: 0.000129
    validation:
      fitted_on: [simumax-2026]
      runs: {b200: 14, h100-sxm: 8, mi300x: 1}
      error: {b200: 0.026, h100-sxm: 0.051, mi300x: 0.16}
      ranges:
        hidden: [2048, 18432]
        tp: [1, 8]
        pp: [1, 16]
        devices: [8, 16384]
        seq_len: [4096, 131072]
      features: [1f1b, cp, fp8, interleaved, zero_stage 2]
  torchtitan:
    compute_efficiency: 0.9387
    attention_efficiency: 1.012
    memory_efficiency: 0.8615
    fabric_efficiency: 0.8535
    replica_spread: 0.02212
    step_overhead: 0.01922
    layer_overhead: 0.0005195
    collective_overhead: 0.0001177
    validation:
      fitted_on: [torchtitan-h200-2025]
      runs: {h200: 2}
      error: {h200: 0.013}
      ranges:
        hidden: [4096, 4096]
        tp: [1, 1]
        pp: [1, 1]
        devices: [32, 64]
        seq_len: [8192, 8192]
      features: [fp8, zero_stage 3]
