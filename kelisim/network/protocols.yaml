ll:
  description: Eight-byte stores, half of them flags. The quickest to start.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  flagged: true
  launch: 1
  local_step: 1
  network_step: 1
  local_share: 0.4
  network_share: 0.2
  tree_share: 0.5
  own_copy: 0.35
ll128:
  description: 128-byte stores with eight bytes of flags.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  flagged: true
  launch: 2
  local_step: 2.5
  network_step: 1.5
  local_share: 0.85
  network_share: 0.92
  tree_share: 0.7
  own_copy: 0.35
simple:
  description: Large chunks behind memory fences. The widest.
  sources: ["NVIDIA/nccl 5067397c, src/graph/tuning.cc"]
  flagged: false
  launch: 2
  local_step: 6
  network_step: 3
  local_share: 1
  network_share: 1
  tree_share: 0.7
  own_copy: 0.35
