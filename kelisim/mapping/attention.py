"""The core of attention in training: fused or not, on one rank or across context ranks."""

from kelisim.devices.dtypes import FP32_BYTES, DType
from kelisim.devices.kernels import Attention, Elementwise, Gemm, Heads
from kelisim.mapping.layers import Core, Shard
from kelisim.mapping.work import Call, Collective, OperatorPasses, Phase
from kelisim.scenario.parallel import Parallel
from kelisim.scenario.training import Training


def attention_core(
    core: Core, shard: Shard, parallel: Parallel, training: Training, dtype: DType
) -> OperatorPasses:
    if not training.flash_attention:
        passes = _unfused(shard, training, dtype)
    elif training.cp_exchange == "ring" and parallel.cp > 1:
        passes = _ring(shard, parallel.cp, training, dtype)
    else:
        passes = _whole_sequences(core, shard, parallel.cp, training, dtype)
    inputs = _query_bytes(shard) + _kv_bytes(shard)
    return passes._replace(
        saved_bytes=passes.saved_bytes + inputs,
        working_bytes=passes.working_bytes + inputs,
        recomputed=passes.forward,
        recomputed_bytes=passes.saved_bytes,
    )


def _query_bytes(shard: Shard) -> float:
    return shard.tokens * shard.heads * shard.model.head_dim * shard.value_bytes


def _kv_bytes(shard: Shard) -> float:
    width = shard.model.head_dim + shard.model.v_dim
    return shard.tokens * shard.kv_heads * width * shard.value_bytes


def _fused(
    shard: Shard, dtype: DType, sequences: int, length: int, window: int = 0, head_split: int = 1
) -> tuple[Call, Call]:
    qk_dim, v_dim = shard.model.head_dim, shard.model.v_dim
    heads, kv_heads = shard.heads // head_split, shard.kv_heads // head_split
    held = Heads(heads, kv_heads, qk_dim, v_dim, kv_heads * (qk_dim + v_dim), dtype, dtype)
    return (
        Call("attention", Attention(held, sequences, length, length, window)),
        Call("attention grad", Attention(held, sequences, length, length, window, backward=True)),
    )


def _row_sums_bytes(shard: Shard) -> float:
    """All that fused attention keeps of the scores."""
    return FP32_BYTES * shard.heads * shard.tokens


def _whole_sequences(
    core: Core, shard: Shard, cp: int, training: Training, dtype: DType
) -> OperatorPasses:
    """With several context ranks, each trades its part of the sequence for a part of the heads."""
    calls = _fused(shard, dtype, training.micro_batch, training.seq_len, core.window, cp)
    forward, backward = (Phase((call,)) for call in calls)
    if cp == 1:
        return OperatorPasses([forward], [backward], saved_bytes=_row_sums_bytes(shard))

    def exchange(name: str, size_bytes: float) -> Phase:
        return Phase(collective=Collective(name, "cp", "all_to_all", size_bytes))

    inputs = _query_bytes(shard) + _kv_bytes(shard)
    output = shard.tokens * shard.heads * shard.model.v_dim * shard.value_bytes
    return OperatorPasses(
        [exchange("qkv by head", inputs), forward, exchange("context by sequence", output)],
        [
            exchange("context grad by head", output),
            backward,
            exchange("qkv grad by sequence", inputs),
        ],
        saved_bytes=_row_sums_bytes(shard) + output,  # the context is kept in both layouts
        working_bytes=inputs,
    )


def _ring(shard: Shard, cp: int, training: Training, dtype: DType) -> OperatorPasses:
    """Each step attends to one rank's keys, half of them masked, while the next rank's arrive."""
    forward, backward = _fused(shard, dtype, training.micro_batch, training.seq_len // cp)
    kv = Collective("kv", "cp", "shift", _kv_bytes(shard))
    with_grad = Collective("kv and grad", "cp", "shift", 2 * kv.size_bytes)
    merge = Call("merge attention", Elementwise(3 * (cp - 1) * _query_bytes(shard)))
    return OperatorPasses(
        [*[Phase((forward,), kv)] * (cp - 1), Phase((forward, merge))],
        [
            *[Phase((backward,), with_grad)] * (cp - 1),
            Phase((backward, merge)),
            Phase(collective=kv._replace(name="kv grad")),
        ],
        saved_bytes=_row_sums_bytes(shard),
        working_bytes=2 * with_grad.size_bytes,
    )


def _unfused(shard: Shard, training: Training, dtype: DType) -> OperatorPasses:
    """The whole score matrix goes through memory; the mask saves nothing."""
    length, qk_dim, v_dim = training.seq_len, shard.model.head_dim, shard.model.v_dim
    batch = training.micro_batch * shard.heads
    scores = batch * length * length
    tensor = scores * shard.value_bytes

    def gemm(name: str, n: int, k: int) -> Call:
        return Call(name, Gemm(length, n, k, dtype, dtype, dtype, batch))

    def stream(name: str, size_bytes: float) -> Call:
        return Call(name, Elementwise(size_bytes))

    forward = [stream("softmax", 2 * tensor)]
    backward = [stream("softmax grad", 3 * tensor)]
    saved_bytes = tensor
    if not shard.fused:
        forward.insert(0, stream("scale and mask", 4 * tensor))
        backward.append(stream("scale and mask grad", 4 * tensor))
    if shard.dropout:
        forward.append(stream("attention dropout", 2 * tensor + scores))
        backward.insert(0, stream("attention dropout grad", 2 * tensor + scores))
        saved_bytes += tensor + scores
    context_grads = gemm("context dscores", length, v_dim), gemm("context dvalues", v_dim, length)
    score_grads = gemm("scores dqueries", qk_dim, length), gemm("scores dkeys", qk_dim, length)
    return OperatorPasses(
        [Phase((gemm("scores", length, qk_dim), *forward, gemm("context", v_dim, length)))],
        [Phase((*context_grads, *backward, *score_grads))],
        saved_bytes=saved_bytes,
        working_bytes=tensor,
    )
