# One replica at full load.
model: llama3-70b
system: {device: h100-sxm}
parallel: {tp: 4}
inference: {concurrency: 32, count: 128, input_len: 1000, output_len: 200}
