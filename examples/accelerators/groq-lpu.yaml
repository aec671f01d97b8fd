# Weights in SRAM: two layers on each 16 chips, and 16 each for the embedding and the head.
model: llama3-70b
system: {device: groq-lpu}
parallel: {tp: 16, pp: 42}
inference: {input_len: 512, output_len: 16}
