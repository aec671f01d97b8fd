format: 1
system: {preset: dgx-h100, device: next-gpu, devices: 32, costs: {years: 1}}
failures: {spares: 8}
workloads:
  - name: train
    scenario: {model: ours, training: {seq_len: 2048, global_batch: 16}}
    devices: 16
    tokens: 1e11
  - name: serve
    scenario: serving.yaml
    devices: 8
    after: train
    load: [0.3, 0.9]
