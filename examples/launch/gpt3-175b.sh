#!/bin/bash
# GPT-3 175B on 64 devices, with the plan of examples/gpt3-175b.yaml.

export CUDA_DEVICE_MAX_CONNECTIONS=1

GPUS_PER_NODE=8
NUM_NODES=${NUM_NODES:-8}
TP=8
PP=8
LAYERS=96
CHUNKS=3
CHECKPOINTS=$1
DATA=$2

LAUNCH=(--nproc_per_node $GPUS_PER_NODE --nnodes $NUM_NODES --rdzv_endpoint "$(hostname):6000")

MODEL=(
    --num-layers $LAYERS
    --hidden-size 12288
    --num-attention-heads 96
    --seq-length 2048
    --max-position-embeddings 2048
    --attention-backend unfused
)

PLAN=(
    --tensor-model-parallel-size $TP
    --pipeline-model-parallel-size $PP
    --num-layers-per-virtual-pipeline-stage $((LAYERS / (PP * CHUNKS)))
    --sequence-parallel
    --recompute-granularity selective
)

torchrun "${LAUNCH[@]}" pretrain_gpt.py "${MODEL[@]}" "${PLAN[@]}" \
    --micro-batch-size 1 --global-batch-size 64 --rampup-batch-size 16 16 5859375 \
    --fp16 --lr 6.0e-5 --clip-grad 1.0 \
    --vocab-size 50257 --data-path "$DATA" --save "$CHECKPOINTS"
