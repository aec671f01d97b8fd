# The H100's die and power budget, built on 2 nm with HBM4.
model: llama3-70b
system:
  preset: dgx-h100
  devices: 64
  device: {label: next-gpu, logic_node: n2, dram: hbm4, price: $45k}
parallel: {tp: 4, pp: 2}
training: {seq_len: 8192, global_batch: 128, zero_stage: 1, dp_overlap: true}
