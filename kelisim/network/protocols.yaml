# The protocols, their network_share and the form of their costs are NCCL's. The other figures are
# fitted, to all the timings that scale_ups.yaml and nics.yaml name at once. Those of `ll` that
# are 1 define the units.

ll:
  description: Eight-byte stores, half of them flags. The quickest to start.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  flagged: true
  launch: 1
  local_step: 1
  network_step: 1
  local_share: 0.567
  network_share: 0.5
  tree_share: 0.5
  own_copy: 0.881
  network_ceiling: 15.4 GB/s

ll128:
  description: 128-byte stores with eight bytes of flags.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  flagged: true
  launch: 2.49
  local_step: 1
  network_step: 1.9
  local_share: 0.799
  network_share: 0.9375
  tree_share: 0.64
  own_copy: 0.298

simple:
  description: Large chunks behind memory fences. The widest.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  launch: 2.16
  local_step: 3.95
  network_step: 5.31
  local_share: 1
  network_share: 1
  tree_share: 0.893
  own_copy: 0.458

send-ll:
  description: The smallest sends, as flagged stores on one channel.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  point_to_point: true
  flagged: true
  launch: 1.15
  network_step: 0.939
  local_share: 0.0619
  network_share: 0.5
  own_copy: 0.457
  network_ceiling: 25 GB/s

send-narrow:
  description: Sends of middle size, which fill some of the channels.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  point_to_point: true
  launch: 1.67
  network_step: 5.53
  local_share: 0.77
  network_share: 1
  own_copy: 0.821

send-wide:
  description: Large sends, on all the channels.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  point_to_point: true
  launch: 3.25
  network_step: 4.25
  local_share: 0.933
  network_share: 1
  own_copy: 0.359
