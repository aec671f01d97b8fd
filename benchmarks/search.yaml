model: gpt3-175b
system: {device: a100-80gb, devices: 4096}
training: {seq_len: 2048, global_batch: 4096, precision: fp16}
