# Weight streaming: each layer's weights pass through four wafers, which keep only activations.
model: gpt3-13b
system: {device: cs2}
parallel: {dp: 4}
training: {seq_len: 2048, global_batch: 64}
