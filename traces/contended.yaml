# Gradients and pipeline messages share each node's one NIC: compare alone_us with played_us.
name: pipeline and gradient traffic on one NIC
model: {base: llama3-8b, layers: 8}
system: {device: h100-sxm, nic: {bandwidth: 200 Gb/s, per_node: 1}}
parallel: {tp: 8, pp: 2, dp: 2}
training: {seq_len: 8192, global_batch: 8, schedule: 1f1b, zero_stage: 2, dp_overlap: true}
