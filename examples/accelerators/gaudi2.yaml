# Kernel by kernel, with gradients reduced between two nodes over the chips' own Ethernet ports.
model: llama2-7b
system: {device: gaudi2}
parallel: {dp: 16}
training: {seq_len: 2048, global_batch: 64, zero_stage: 1}
