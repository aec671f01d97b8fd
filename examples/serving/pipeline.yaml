# Four stages with four batches in flight, under a closed loop of clients.
model: llama3-70b
system: {device: a100-80gb}
parallel: {pp: 4}
inference:
  concurrency: 8
  count: 16
  input_len: {min: 100, max: 400}
  output_len: {min: 4, max: 12}
