# Peaks are dense and link rates are per direction. On-chip bandwidths are stored per FLOP of
# `peak_flops`, so that they follow it. Efficiencies and overheads here are where the fit starts
# from; `fitted.yaml` holds those that it found, and docs/roofline.md explains them.
#
# Idle powers are typical readings in published status-tool output, or estimates beside those.
# Vendors publish few prices: those here are rough figures for 2025 from press reports, and rents
# are estimates of that year's on-demand rates at GPU clouds.

v100-32gb:
  description: NVIDIA V100 SXM2 with 32 GB of HBM2.
  sources:
    - NVIDIA A100 architecture white paper, comparison tables
    - RRZE-HPC gpu-benches (cache bandwidths)
    - nvidia-smi (capacity)
    - "Estimate: the host link"
  peak_flops: 125 TFLOP/s
  memory_bandwidth: 900 GB/s
  memory_capacity: 32510 MiB
  logic_node: n14
  dram: hbm2
  die_area: 815 mm2
  transistors: 21.1e9
  power: 300 W
  idle_power: 41 W
  price: 10000
  rent: 0.6
  cpu: xeon-8168
  matrix_rates: {fp16: 1}
  vector_rate: 0.1256
  compute_units: 80
  register_tile: [64, 64]
  shared_capacity: 96 KiB
  shared_bytes_per_flop: 0.111  # 13.9 TB/s, measured
  cluster_size: 1
  tile_step: 64
  sram_capacity: 6 MiB
  sram_bytes_per_flop: 0.0248  # 2,048 bytes a cycle
  host_bandwidth: 16 GB/s
  scale_up: nvswitch-1
  nic: connectx-5
  matrix_efficiency: {fp16: 0.950}
  memory_efficiency: 0.931
  sram_efficiency: 0.607
  kernel_overhead: 6.45 us
  attention_efficiency: 0.752
  cache_efficiency: {fp16: 0.777}
  attention_overhead: 11.5 us
  fitted_on: DeepBench fp16 GEMMs
  inherits_from: a100-80gb  # for attention alone

a100-80gb:
  description: NVIDIA A100 SXM with 80 GB of HBM2e.
  sources:
    - NVIDIA A100 architecture white paper
    - NVIDIA aiconfigurator, system descriptions
    - RRZE-HPC gpu-benches (cache bandwidths)
    - nvidia-smi (capacity)
  peak_flops: 312 TFLOP/s
  memory_bandwidth: 2039 GB/s
  memory_capacity: 81920 MiB
  logic_node: n7
  dram: hbm2e
  die_area: 826 mm2
  transistors: 54.2e9
  power: 400 W
  idle_power: 60 W
  price: 15000
  rent: 1.8
  cpu: epyc-7742
  matrix_rates: {fp32: 0.5, fp16: 1, bf16: 1, int8: 2}
  vector_rate: 0.0625
  compute_units: 108
  register_tile: [64, 64]
  shared_capacity: 164 KiB
  shared_bytes_per_flop: 0.0612  # 19.1 TB/s, measured
  cluster_size: 1
  tile_step: 64
  sram_capacity: 40 MiB
  sram_bytes_per_flop: 0.0231  # 5,120 bytes a cycle
  host_bandwidth: 32 GB/s
  scale_up: nvswitch-2
  nic: connectx-6
  matrix_efficiency: {bf16: 0.818}
  memory_efficiency: 0.797
  sram_efficiency: 0.799
  kernel_overhead: 4.58 us
  attention_efficiency: 0.752
  cache_efficiency: {bf16: 0.777}
  attention_overhead: 11.5 us
  fitted_on: NVIDIA aiconfigurator's bf16 GEMMs and attention
  inherits_from: ""

a100-40gb:
  base: a100-80gb
  description: NVIDIA A100 SXM with 40 GB of HBM2.
  sources:
    - NVIDIA A100 architecture white paper
    - RRZE-HPC gpu-benches (cache bandwidths)
  memory_bandwidth: 1555 GB/s
  memory_capacity: 40 GiB
  dram: hbm2
  idle_power: 50 W
  price: 10000
  rent: 1.3
  fitted_on: ""
  inherits_from: a100-80gb

h100-sxm:
  description: NVIDIA H100 SXM with 80 GB of HBM3.
  sources:
    - NVIDIA H100 architecture white paper
    - NVIDIA aiconfigurator, system descriptions
    - RRZE-HPC gpu-benches (L2 bandwidth, measured on the H200's like chip)
    - nvidia-smi (capacity)
  peak_flops: 989.4 TFLOP/s
  memory_bandwidth: 3350 GB/s
  memory_capacity: 81559 MiB
  logic_node: n5
  dram: hbm3
  die_area: 814 mm2
  transistors: 80e9
  power: 700 W
  idle_power: 70 W
  price: 30000
  rent: 3.0
  cpu: xeon-8480c
  matrix_rates: {fp32: 0.5, fp16: 1, bf16: 1, fp8: 2, int8: 2}
  vector_rate: 0.0676
  compute_units: 132
  register_tile: [64, 256]
  shared_capacity: 228 KiB
  shared_bytes_per_flop: 0.0339  # 128 bytes a cycle in each unit
  cluster_size: 2
  sram_capacity: 50 MiB
  sram_bytes_per_flop: 0.0101  # about 10 TB/s
  host_bandwidth: 64 GB/s
  scale_up: nvswitch-3
  nic: connectx-7
  portable_attention: 0.5  # FlashAttention-2 against -3, Shah et al., arXiv 2407.08608
  matrix_efficiency: {bf16: 0.791, fp8: 0.653}
  memory_efficiency: 0.897
  sram_efficiency: 0.892
  kernel_overhead: 2.43 us
  attention_efficiency: 0.837
  cache_efficiency: {bf16: 0.950, fp8: 0.865}
  attention_overhead: 11.9 us
  fitted_on: NVIDIA aiconfigurator's bf16 and fp8 GEMMs and attention
  inherits_from: ""

h100-pcie:
  base: h100-sxm
  description: NVIDIA H100 PCIe with 80 GB of HBM2e, without NVLink bridges.
  sources:
    - NVIDIA H100 architecture white paper
    - RRZE-HPC gpu-benches (L2 bandwidth)
    - "Estimate: the capacity that the driver reports, taken from the SXM part"
  peak_flops: 756 TFLOP/s
  memory_bandwidth: 2000 GB/s
  dram: hbm2e
  power: 350 W
  idle_power: 50 W
  price: 25000
  rent: 2.5
  compute_units: 114
  sram_bytes_per_flop: 0.0091  # 6.9 TB/s, measured
  devices_per_node: 4
  scale_up: pcie
  fitted_on: ""
  inherits_from: h100-sxm

h200:
  base: h100-sxm
  description: NVIDIA H200 SXM, the H100's chip with 141 GB of HBM3e.
  sources:
    - NVIDIA H100 architecture white paper
    - NVIDIA aiconfigurator, system descriptions
    - RRZE-HPC gpu-benches (L2 bandwidth)
    - nvidia-smi (capacity)
  memory_bandwidth: 4800 GB/s
  memory_capacity: 143771 MiB
  dram: hbm3e
  idle_power: 78 W
  price: 32000
  rent: 3.7
  matrix_efficiency: {bf16: 0.757, fp8: 0.635}
  memory_efficiency: 0.907
  sram_efficiency: 0.950
  kernel_overhead: 2.51 us
  attention_efficiency: 0.824
  cache_efficiency: {bf16: 0.937, fp8: 0.681}
  attention_overhead: 11.9 us

gh200:
  base: h200
  description: The GPU of an NVIDIA GH200 superchip, with 96 GB of HBM3.
  sources:
    - Jülich Supercomputing Centre, JUPITER configuration
    - Stas Bekman, Machine Learning Engineering, accelerator chapter
    - "Estimate: the size of L2, and the capacity that the driver reports"
  memory_bandwidth: 4000 GB/s
  memory_capacity: 96 GiB
  dram: hbm3
  idle_power: 80 W
  price: 33000
  rent: 3.2
  cpu: grace
  sram_capacity: 60 MiB
  host_bandwidth: 450 GB/s
  devices_per_node: 4
  scale_up: nvlink-mesh-gh200
  fitted_on: ""
  inherits_from: h200

b200:
  description: NVIDIA B200 (HGX, 1000 W) with 180 GB of HBM3e.
  sources:
    - NVIDIA aiconfigurator, system descriptions
    - Stas Bekman, Machine Learning Engineering, accelerator chapter
    - nvidia-smi (capacity)
    - "Estimate: on-chip bandwidths, registers, shared memory and the host link"
  peak_flops: 2250 TFLOP/s
  memory_bandwidth: 7700 GB/s
  memory_capacity: 183359 MiB
  logic_node: n5
  dram: hbm3e
  die_area: 1600 mm2
  transistors: 208e9
  power: 1000 W
  idle_power: 145 W
  price: 40000
  rent: 5.5
  cpu: xeon-8480c
  matrix_rates: {fp32: 0.5, fp16: 1, bf16: 1, fp8: 2, int8: 2, fp4: 4}
  vector_rate: 0.0333
  compute_units: 148
  register_tile: [256, 256]  # a pair of units multiplies as one
  shared_capacity: 228 KiB
  shared_bytes_per_flop: 0.0164  # 128 bytes a cycle in each unit
  cluster_size: 4
  sram_capacity: 126 MiB
  sram_bytes_per_flop: 0.0083  # 64 bytes a cycle for each unit
  host_bandwidth: 64 GB/s
  scale_up: nvswitch-4
  nic: connectx-7
  portable_attention: 0.3  # an estimate: the A100's instructions reach less still
  matrix_efficiency: {bf16: 0.700, fp8: 0.559}
  memory_efficiency: 0.885
  sram_efficiency: 0.750
  kernel_overhead: 2.59 us
  attention_efficiency: 0.897
  cache_efficiency: {bf16: 0.950, fp8: 0.950}
  attention_overhead: 9.3 us
  fitted_on: NVIDIA aiconfigurator's bf16 and fp8 GEMMs and attention
  inherits_from: ""

gb200:
  base: b200
  description: One GPU (1200 W, 186 GB of HBM3e) of an NVIDIA GB200 NVL72 rack.
  sources:
    - NVIDIA aiconfigurator, system descriptions
    - Stas Bekman, Machine Learning Engineering, accelerator chapter
    - nvidia-smi (capacity)
    - "Estimate: the count of units, on-chip figures, and half of a superchip's host link"
  peak_flops: 2500 TFLOP/s
  memory_bandwidth: 8000 GB/s
  memory_capacity: 189471 MiB
  power: 1200 W
  idle_power: 150 W
  price: 30000  # half a superchip, less its CPU
  rent: 7.0
  cpu: grace-gb200
  vector_rate: 0.032
  compute_units: 152
  host_bandwidth: 225 GB/s
  devices_per_node: 72
  scale_up: nvl72
  matrix_efficiency: {bf16: 0.683, fp8: 0.569}
  memory_efficiency: 0.865
  sram_efficiency: 0.760
  kernel_overhead: 2.55 us
  attention_efficiency: 0.796
  cache_efficiency: {bf16: 0.950, fp8: 0.950}
  attention_overhead: 10.5 us

mi250:
  description: One die of an AMD Instinct MI250, half a card, with 64 GB of HBM2e.
  sources:
    - AMD ROCm documentation, MI250 microarchitecture and specification table
    - RRZE-HPC gpu-benches (cache bandwidths, measured on the MI210)
    - "Estimate: the efficiencies"
  peak_flops: 181.05 TFLOP/s
  memory_bandwidth: 1640 GB/s
  memory_capacity: 64 GiB
  logic_node: n7
  dram: hbm2e
  die_area: 724 mm2
  transistors: 29.1e9
  power: 250 W
  idle_power: 45 W
  price: 6000
  rent: 0.7
  cpu: epyc-7742
  matrix_rates: {fp32: 0.25, fp16: 1, bf16: 1, int8: 1}
  vector_rate: 0.125
  compute_units: 104
  register_tile: [128, 64]
  register_capacity: 512 KiB
  shared_capacity: 64 KiB
  shared_bytes_per_flop: 0.058  # 10.5 TB/s
  cluster_size: 1
  tile_step: 64
  sram_capacity: 8 MiB
  sram_bytes_per_flop: 0.0249  # 4.5 TB/s
  host_bandwidth: 32 GB/s
  scale_up: infinity-fabric-mi250
  nic: connectx-6
  matrix_efficiency: {bf16: 0.818}
  memory_efficiency: 0.797
  sram_efficiency: 0.799
  kernel_overhead: 4.58 us
  attention_efficiency: 0.752
  cache_efficiency: {bf16: 0.777}
  attention_overhead: 11.5 us
  inherits_from: a100-80gb

mi300x:
  description: AMD Instinct MI300X with 192 GB of HBM3.
  sources:
    - AMD ROCm documentation, MI300 microarchitecture and specification table
    - RRZE-HPC gpu-benches (cache bandwidths)
    - Stas Bekman, Machine Learning Engineering (best GEMM rate, 668 TFLOP/s)
    - "Estimate: the efficiencies, scaled to that rate"
  peak_flops: 1307.4 TFLOP/s
  memory_bandwidth: 5300 GB/s
  memory_capacity: 192 GiB
  logic_node: n5
  dram: hbm3
  die_area: 1017 mm2
  transistors: 153e9
  power: 750 W
  idle_power: 145 W
  price: 15000
  rent: 2.5
  cpu: epyc-9654
  matrix_rates: {fp32: 0.5, fp16: 1, bf16: 1, fp8: 2, int8: 2}
  vector_rate: 0.125
  compute_units: 304
  register_tile: [128, 128]
  register_capacity: 512 KiB
  shared_capacity: 64 KiB
  shared_bytes_per_flop: 0.0291  # 38 TB/s, measured
  cluster_size: 1
  tile_step: 64
  sram_capacity: 256 MiB  # the Infinity Cache, behind each die's 4 MiB of L2
  cache_dies: 8
  sram_bytes_per_flop: 0.013  # 17 TB/s
  host_bandwidth: 64 GB/s
  scale_up: infinity-fabric-mi300x
  nic: connectx-7
  matrix_efficiency: {bf16: 0.51, fp8: 0.42}  # the H100's, scaled to the best measured rate
  attention_efficiency: 0.45  # the same share of the GEMM rate as on the H100
  inherits_from: h100-sxm

gaudi2:
  description: Intel Gaudi 2 with 96 GB of HBM2e, as a plain roofline.
  sources:
    - Intel's Gaudi 3 talk at Hot Chips 2024
    - Intel Gaudi documentation, architecture page
    - Stas Bekman, Machine Learning Engineering (best GEMM rates, 419 and 827 TFLOP/s)
    - "Estimate: the vector rate, die area, transistors and the efficiencies"
  peak_flops: 432 TFLOP/s
  memory_bandwidth: 2460 GB/s
  memory_capacity: 98304 MiB
  logic_node: n7
  dram: hbm2e
  die_area: 800 mm2
  transistors: 50e9
  power: 600 W
  idle_power: 87 W
  price: 8000
  rent: 1.3
  cpu: xeon-8480c
  matrix_rates: {fp16: 1, bf16: 1, fp8: 2}
  vector_rate: 0.0127
  compute_units: 0
  sram_capacity: 48 MiB
  host_bandwidth: 32 GB/s
  scale_up: gaudi2-mesh
  nic: connectx-6
  matrix_efficiency: {bf16: 0.818}
  memory_efficiency: 0.797
  kernel_overhead: 4.58 us
  attention_efficiency: 0.58  # the A100's share of its matrix peak, softmax included
  cache_efficiency: {bf16: 0.777}
  attention_overhead: 11.5 us
  inherits_from: a100-80gb

sn40l:
  description: SambaNova SN40L with 64 GB of HBM, as a plain roofline.
  sources:
    - "Prabhakar et al., SambaNova SN40L: Scaling the AI Memory Wall (2024)"
    - "Estimate: fp16 at the bf16 rate, the vector rate, the host link, die area, idle power, price
      and the efficiencies"
  peak_flops: 638 TFLOP/s
  memory_bandwidth: 1800 GB/s
  memory_capacity: 64 GiB
  logic_node: n5
  dram: hbm3
  die_area: 1200 mm2
  transistors: 102e9
  power: 625 W
  idle_power: 90 W
  price: 30000
  cpu: xeon-8480c
  matrix_rates: {fp16: 1, bf16: 1}
  compute_units: 0
  sram_capacity: 520 MiB
  host_bandwidth: 32 GB/s
  scale_up: sn40l-links
  nic: connectx-7
  kernel_overhead: 0.5 us  # a layer is one dataflow pipeline, with no launch for each kernel
  attention_efficiency: 0.62  # the H100's share of its matrix peak, softmax included
  attention_overhead: 0.5 us
  inherits_from: h100-sxm
