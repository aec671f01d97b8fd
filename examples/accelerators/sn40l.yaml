# Dataflow: a layer is a few fused sections, with no launch for a kernel or a collective.
model: llama3-8b
system: {device: sn40l}
parallel: {tp: 8}
inference: {input_len: 512, output_len: 16}
