# One request: a prefill, and then a step for each further token.
name: Llama 2 70B, a prefill and 7 decode steps
model: llama2-70b
stack: tensorrt-llm-2023
system: {device: a100-80gb}
parallel: {tp: 8}
inference: {batch: 1, input_len: 200, output_len: 8, precision: fp16}
