# Three years of one cluster: a model is trained and then served, and a second run has to queue.
format: 1
system: {preset: dgx-h100, devices: 4160, costs: {years: 3}}
failures: {spares: 64}
workloads:
  - name: pretrain
    scenario: train-70b.yaml
    devices: 4096
    tokens: 15e12
  - name: chat
    scenario: serve-70b.yaml
    devices: 2048
    after: pretrain
    load: [0.3, 0.6, 0.9, 0.7]    # night, morning, afternoon, evening
  - name: successor
    scenario: train-70b.yaml
    devices: 2048
    tokens: 60e12
    start: 30 days
