# Latencies and efficiencies come from timed collectives, as each entry's sources say. They are
# where the fit starts from; `fitted.yaml` holds those that it found.

connectx-6:
  description: InfiniBand HDR.
  sources:
    - "Rate: stas00/ml-engineering 744d01e, network chapter"
    - "Fitted to two A100 nodes in argonne-lcf/alcf-nccl-tests 385be33"
  bandwidth: 200 Gb/s
  latency: 8.84 us
  peer_overhead: 5.45 us
  post_overhead: 1.75 us
  efficiency: 0.923
  point_to_point_efficiency: 0.897

connectx-5:
  base: connectx-6
  description: InfiniBand EDR.
  sources:
    - "Rate: stas00/ml-engineering 744d01e, network chapter"
    - "Not fitted: latencies and efficiencies are those of connectx-6."
  bandwidth: 100 Gb/s

connectx-7:
  description: InfiniBand NDR.
  sources:
    - "Rate: stas00/ml-engineering 744d01e, network chapter"
    - "Fitted to two to ten H100 nodes in xxrjun/nccl-tests-cluster 455de4f and
      NVIDIA/nccl-tests issue 309"
  bandwidth: 400 Gb/s
  latency: 6.19 us
  peer_overhead: 4.61 us
  post_overhead: 3.65 us
  efficiency: 0.98
  point_to_point_efficiency: 0.924

connectx-8:
  base: connectx-7
  description: InfiniBand XDR.
  sources:
    - "Rate: stas00/ml-engineering 744d01e, network chapter"
    - "Not fitted: latencies and efficiencies are those of connectx-7."
  bandwidth: 800 Gb/s
