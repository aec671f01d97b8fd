# Bulk-synchronous steps: compute, sync and exchange take turns, on the chip and between chips.
model: gpt2-medium
system: {device: gc200}
parallel: {pp: 4, dp: 2}
training: {seq_len: 1024, global_batch: 64}
