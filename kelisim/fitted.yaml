# Written by `kelisim calibrate`; `--catalog` loads it. Times are in seconds.
# `kelisim show NAME` gives each entry in full, and docs/accuracy.md what the constants mean.
format: 1
devices:
  a100-80gb:
    matrix_efficiency: {bf16: 0.8077}
    memory_efficiency: 0.7998
    sram_efficiency: 0.7682
    kernel_overhead: 4.557e-06
    fitted_on: 168 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.753
    cache_efficiency: {bf16: 0.7841}
    attention_overhead: 1.123e-05
    sustained_efficiency: {bf16: 1.0}
  b200:
    matrix_efficiency: {bf16: 0.6836, fp8: 0.5597}
    memory_efficiency: 0.879
    sram_efficiency: 0.764
    kernel_overhead: 2.526e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.8937
    cache_efficiency: {bf16: 0.97, fp8: 0.9573}
    attention_overhead: 9.27e-06
    sustained_efficiency: {bf16: 0.8132, fp8: 0.9134}
  gb200:
    matrix_efficiency: {bf16: 0.667, fp8: 0.5494}
    memory_efficiency: 0.8661
    sram_efficiency: 0.7522
    kernel_overhead: 2.499e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.7988
    cache_efficiency: {bf16: 0.97, fp8: 0.97}
    attention_overhead: 1.044e-05
    sustained_efficiency: {bf16: 0.8455, fp8: 0.9107}
  h100-sxm:
    matrix_efficiency: {bf16: 0.788, fp8: 0.6198}
    memory_efficiency: 0.8992
    sram_efficiency: 0.9479
    kernel_overhead: 2.484e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.8298
    cache_efficiency: {bf16: 0.96, fp8: 0.823}
    attention_overhead: 1.196e-05
    sustained_efficiency: {bf16: 0.9067, fp8: 1.0}
  h200:
    matrix_efficiency: {bf16: 0.7534, fp8: 0.6312}
    memory_efficiency: 0.9047
    sram_efficiency: 0.9596
    kernel_overhead: 2.535e-06
    fitted_on: 303 gemm rows of aic-sglang; 140 attention rows of aic-vllm
    attention_efficiency: 0.8104
    cache_efficiency: {bf16: 0.9286, fp8: 0.6753}
    attention_overhead: 1.191e-05
    sustained_efficiency: {bf16: 1.0, fp8: 1.0}
  v100-32gb:
    matrix_efficiency: {fp16: 0.9429}
    memory_efficiency: 0.97
    sram_efficiency: 0.6099
    kernel_overhead: 6.427e-06
    fitted_on: 59 gemm rows of deepbench
    sustained_efficiency: {bf16: 0.8581}
  a100-40gb: {memory_efficiency: 0.9139}
  gaudi2: {memory_efficiency: 0.9264}
  gh200: {memory_efficiency: 0.9131}
  mi250: {memory_efficiency: 0.8176}
  mi300x: {memory_efficiency: 0.5753}
  sn40l: {memory_efficiency: 0.97}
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
    compute_efficiency: 0.8796
    attention_efficiency: 0.8281
    memory_efficiency: 1.0
    step_overhead: 2.71e-05
    layer_overhead: 0.0002585
    collective_overhead: 6.676e-07
    sequence_overhead: 1.386e-08
    prompt_overhead: 0.005434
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
    memory_efficiency: 0.8294
    step_overhead: 0.0005392
    layer_overhead: 0.0001869
    collective_overhead: 3.456e-06
    sequence_overhead: 1.144e-06
    prompt_overhead: 0.003896
    validation:
      fitted_on: [inferencemax, nim, trtllm-1.x]
      runs: {a100-80gb: 13, b200: 26, gb200: 8, h100-sxm: 31, h200: 41}
      error: {a100-80gb: 0.049, b200: 0.077, gb200: 0.122, h100-sxm: 0.083, h200: 0.14}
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
    attention_efficiency: 0.7719
    memory_efficiency: 0.983
    step_overhead: 0.0001705
    layer_overhead: 0.0002585
    collective_overhead: 2.142e-06
    sequence_overhead: 2.486e-05
    prompt_overhead: 0.01064
    validation:
      fitted_on: [inferencemax]
      runs: {b200: 7, h100-sxm: 17, h200: 5}
      error: {b200: 0.061, h100-sxm: 0.074, h200: 0.035}
      ranges:
        hidden: [8192, 8192]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [922, 7373]
        batch: [4, 64]
      features: [fp4, fp8]
  deepspeed-mii:
    compute_efficiency: 0.8616
    memory_efficiency: 0.9023
    step_overhead: 0.0005636
    layer_overhead: 0.0002829
    collective_overhead: 2.26e-05
    sequence_overhead: 9.412e-05
    prompt_overhead: 0.005062
    head_read_efficiency: 0.3859
    validation:
      fitted_on: [lib]
      runs: {a100-40gb: 25}
      error: {a100-40gb: 0.102}
      ranges:
        hidden: [4096, 8192]
        tp: [1, 4]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [128, 2048]
        batch: [1, 64]
      features: [experts]
  llama.cpp:
    compute_efficiency: 0.6586
    memory_efficiency: 0.6522
    step_overhead: 0.001507
    layer_overhead: 0.0001723
    collective_overhead: 3.2e-05
    sequence_overhead: 0.0001571
    prompt_overhead: 0.00546
    head_read_efficiency: 0.7629
    validation:
      fitted_on: [lib]
      runs: {a100-40gb: 3, gh200: 2, h100-sxm: 3, mi300x: 4}
      error: {a100-40gb: 0.215, gh200: 0.054, h100-sxm: 0.108, mi300x: 0.511}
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
    memory_efficiency: 0.9485
    step_overhead: 7.011e-05
    layer_overhead: 8.616e-05
    collective_overhead: 1.926e-05
    sequence_overhead: 1.167e-06
    prompt_overhead: 0.001659
    head_read_efficiency: 1.0
    validation:
      fitted_on: [lib, trtllm-0.8]
      runs: {a100-40gb: 46, a100-80gb: 12, gh200: 17, h100-sxm: 36, h200: 12}
      error: {a100-40gb: 0.116, a100-80gb: 0.108, gh200: 0.082, h100-sxm: 0.084, h200: 0.121}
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
    step_overhead: 0.001558
    layer_overhead: 0.0003841
    collective_overhead: 1.246e-05
    sequence_overhead: 4.693e-05
    prompt_overhead: 0.002354
    head_read_efficiency: 0.9753
    validation:
      fitted_on: [lib]
      runs: {a100-40gb: 26, gh200: 12, h100-sxm: 44}
      error: {a100-40gb: 0.062, gh200: 0.067, h100-sxm: 0.039}
      ranges:
        hidden: [3584, 8192]
        tp: [1, 4]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [1, 2048]
        batch: [1, 64]
      features: [experts, fp8]
  optimum-habana:
    compute_efficiency: 0.8124
    attention_efficiency: 0.8164
    memory_efficiency: 1.0
    step_overhead: 0.0003433
    layer_overhead: 8.616e-05
    collective_overhead: 1.095e-05
    sequence_overhead: 9.264e-06
    prompt_overhead: 0.005375
    validation:
      fitted_on: [lib]
      runs: {gaudi2: 24}
      error: {gaudi2: 0.069}
      ranges:
        hidden: [3584, 8192]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [128, 2048]
        batch: [1, 64]
      features: []
  vllm-rocm-2024:
    compute_efficiency: 0.5393
    memory_efficiency: 0.5834
    step_overhead: 0.0007748
    layer_overhead: 0.0003447
    collective_overhead: 4.591e-05
    sequence_overhead: 0.0001051
    prompt_overhead: 0.01889
    head_read_efficiency: 1.0
    validation:
      fitted_on: [lib]
      runs: {mi250: 24, mi300x: 20}
      error: {mi250: 0.099, mi300x: 0.158}
      ranges:
        hidden: [3584, 8192]
        tp: [1, 8]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [1, 2048]
        batch: [1, 256]
      features: [experts]
  sambaflow:
    compute_efficiency: 0.9478
    attention_efficiency: 0.3472
    memory_efficiency: 1.0
    step_overhead: 3.221e-05
    layer_overhead: 1.0e-06
    collective_overhead: 1.0e-07
    sequence_overhead: 2.849e-05
    prompt_overhead: 0.004236
    validation:
      fitted_on: [lib]
      runs: {sn40l: 12}
      error: {sn40l: 0.236}
      ranges:
        hidden: [4096, 8192]
        tp: [8, 8]
        pp: [1, 1]
        input_len: [128, 2048]
        output_len: [128, 2048]
        batch: [1, 32]
      features: []
  tensorrt-llm-2023:
    compute_efficiency: 0.8701
    memory_efficiency: 0.9962
    step_overhead: 0.000294
    layer_overhead: 8.616e-05
    collective_overhead: 1.443e-05
    sequence_overhead: 1.174e-05
    prompt_overhead: 0.01838
    head_read_efficiency: 0.771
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
    step_overhead: 0.0001524
    layer_overhead: 0.0003458
    collective_overhead: 1.775e-06
    sequence_overhead: 1.749e-05
    prompt_overhead: 0.005299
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
    compute_efficiency: 0.7316
    memory_efficiency: 1.0
    step_overhead: 0.0004529
    layer_overhead: 0.0003796
    collective_overhead: 4.294e-05
    sequence_overhead: 0.0001664
    prompt_overhead: 0.006402
    head_read_efficiency: 0.8291
    validation:
      fitted_on: [splitwise]
      runs: {a100-80gb: 14, h100-sxm: 14}
      error: {a100-80gb: 0.095, h100-sxm: 0.054}
      ranges:
        hidden: [8192, 8192]
        tp: [2, 8]
        pp: [1, 1]
        input_len: [128, 8192]
        output_len: [128, 256]
        batch: [1, 64]
      features: []
  megatron-2022:
    compute_efficiency: 0.9555
    attention_efficiency: 0.8591
    memory_efficiency: 0.9763
    fabric_efficiency: 0.604
    replica_spread: 0.01754
    step_overhead: 0.02236
    layer_overhead: 0.001268
    collective_overhead: 8.916e-05
    validation:
      fitted_on: [bigscience-v100-2021, korthikanti-2022, megatron-2020, narayanan-2021]
      runs: {a100-40gb: 4, a100-80gb: 16, v100-32gb: 8}
      error: {a100-40gb: 0.059, a100-80gb: 0.028, v100-32gb: 0.1}
      ranges:
        hidden: [1920, 25600]
        tp: [1, 8]
        pp: [1, 64]
        devices: [1, 3072]
        seq_len: [1024, 2048]
      features: [1f1b, interleaved]
  megatron-deepspeed:
    compute_efficiency: 0.9678
    attention_efficiency: 0.8591
    memory_efficiency: 1.0
    fabric_efficiency: 0.5675
    replica_spread: 0.02137
    step_overhead: 0.01271
    layer_overhead: 0.0006562
    collective_overhead: 7.551e-05
    validation:
      fitted_on: [bloom-2022, vtrain-2024]
      runs: {a100-40gb: 3, a100-80gb: 31}
      error: {a100-40gb: 0.392, a100-80gb: 0.097}
      ranges:
        hidden: [1024, 14336]
        tp: [1, 16]
        pp: [1, 32]
        devices: [2, 512]
        seq_len: [1024, 2048]
      features: [1f1b]
  megatron-2023:
    compute_efficiency: 0.914
    attention_efficiency: 0.8591
    memory_efficiency: 0.8181
    fabric_efficiency: 0.5766
    replica_spread: 0.01707
    step_overhead: 0.03195
    layer_overhead: 0.001264
    collective_overhead: 7.809e-05
    validation:
      fitted_on: [zero-bubble-2024]
      runs: {a100-80gb: 24, gh200: 1, mi250: 2}
      error: {a100-80gb: 0.033, gh200: 0.445, mi250: 0.25}
      ranges:
        hidden: [2048, 6144]
        tp: [1, 1]
        pp: [1, 32]
        devices: [4, 32]
        seq_len: [1024, 2048]
      features: [1f1b, interleaved, zb-h1, zb-v]
  fsdp:
    compute_efficiency: 0.9327
    attention_efficiency: 0.6763
    memory_efficiency: 0.7074
    fabric_efficiency: 0.5124
    replica_spread: 0.01487
    step_overhead: 0.05958
    layer_overhead: 0.001325
    collective_overhead: 7.838e-05
    validation:
      fitted_on: [llm-foundry-2023]
      runs: {a100-40gb: 7, a100-80gb: 1, h100-sxm: 12}
      error: {a100-40gb: 0.06, a100-80gb: 0.067, h100-sxm: 0.054}
      ranges:
        hidden: [768, 8192]
        tp: [1, 1]
        pp: [1, 1]
        devices: [8, 512]
        seq_len: [512, 65536]
      features: [fp8, zero_stage 2, zero_stage 3]
  nanotron:
    compute_efficiency: 0.9298
    attention_efficiency: 0.7258
    memory_efficiency: 0.8442
    fabric_efficiency: 0.3639
    replica_spread: 0.01907
    step_overhead: 0.01883
    layer_overhead: 0.001455
    collective_overhead: 9.142e-05
    validation:
      fitted_on: [ultrascale-2025]
      runs: {h100-sxm: 8}
      error: {h100-sxm: 0.221}
      ranges:
        hidden: [2048, 3072]
        tp: [1, 8]
        pp: [1, 1]
        devices: [8, 512]
        seq_len: [4096, 4096]
      features: []
  nemo:
    compute_efficiency: 0.9687
    attention_efficiency: 1.0
    memory_efficiency: 0.9372
    fabric_efficiency: 0.5761
    replica_spread: 0.01526
    step_overhead: 0.02441
    layer_overhead: 0.00224
    collective_overhead: 4.706e-05
    validation:
      fitted_on: [dgxc-2025, megatron-bridge-2025, nemo-2024]
      runs: {b200: 2, gb200: 4, h100-sxm: 20}
      error: {b200: 0.092, gb200: 0.06, h100-sxm: 0.036}
      ranges:
        hidden: [4096, 16384]
        tp: [1, 8]
        pp: [1, 8]
        devices: [8, 2048]
        seq_len: [2048, 8192]
      features: [cp, experts, fp8, interleaved]
  megatron-core:
    compute_efficiency: 0.9076
    attention_efficiency: 0.9758
    memory_efficiency: 0.8568
    fabric_efficiency: 0.5494
    replica_spread: 0.01792
    step_overhead: 0.018
    layer_overhead: 0.001417
    collective_overhead: 9.615e-05
    validation:
      fitted_on: [simumax-2026]
      runs: {b200: 14, h100-sxm: 8, mi300x: 1}
      error: {b200: 0.03, h100-sxm: 0.103, mi300x: 0.165}
      ranges:
        hidden: [2048, 18432]
        tp: [1, 8]
        pp: [1, 16]
        devices: [8, 16384]
        seq_len: [4096, 131072]
      features: [1f1b, cp, fp8, interleaved, zero_stage 2]
  torchtitan:
    compute_efficiency: 0.9453
    attention_efficiency: 0.9878
    memory_efficiency: 0.8798
    fabric_efficiency: 0.5584
    replica_spread: 0.0165
    step_overhead: 0.02182
    layer_overhead: 0.001261
    collective_overhead: 7.122e-05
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
