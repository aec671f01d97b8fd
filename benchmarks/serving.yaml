model: llama2-7b
system: {device: a100-80gb}
inference: {rate: 3, count: 2000, input_len: 512, output_len: 256, precision: fp16}
