#!/bin/bash
MODEL=${MODEL:-meta-llama/Llama-3.1-70B-Instruct}

vllm serve "$MODEL" \
    --tensor-parallel-size 4 \
    --quantization fp8 \
    --max-model-len 32K \
    --max-num-seqs 128 \
    --gpu-memory-utilization 0.95 \
    --enable-lora \
    --port "${PORT:-8000}"
