# Dataflow with slow, large DRAM: a wide microbatch spreads the cost of reading the weights.
model: gpt3-1.3b
system: {device: sn30}
parallel: {dp: 8}
training: {seq_len: 2048, global_batch: 128, micro_batch: 8}
