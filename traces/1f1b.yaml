# The 1F1B staircase: four stages fill, alternate and drain.
name: 1F1B, 4 stages, 8 microbatches
model: {base: llama2-7b, layers: 16}
system: {device: h100-sxm}
parallel: {tp: 2, pp: 4}
training: {seq_len: 4096, global_batch: 8, schedule: 1f1b}
