"""Parameters, FLOPs and cached values of a whole model, before any sharding."""

from collections import Counter

from kelisim.models.shape import LayerKind, Model


def norm_parameters(model: Model) -> int:
    return model.hidden * (2 if model.norm == "layernorm" else 1)


def attention_matrices(model: Model) -> int:
    hidden, heads = model.hidden, model.heads
    output = heads * model.v_dim * hidden
    if not (latent := model.latent):
        return hidden * (heads + 2 * model.kv_heads) * model.head_dim + output
    query = latent.q_rank * hidden + (latent.q_rank or hidden) * heads * model.head_dim
    compress = hidden * (latent.kv_rank + latent.rope_dim)
    expand = latent.kv_rank * heads * (model.head_dim - latent.rope_dim + latent.v_dim)
    return query + compress + expand + output


def attention_parameters(model: Model) -> int:
    total = attention_matrices(model)
    if model.latent:
        total += model.latent.q_rank + model.latent.kv_rank  # the latents' norms
    if model.bias != "none":
        total += (model.heads + 2 * model.kv_heads) * model.head_dim
    if model.bias in ("attention", "all"):
        total += model.hidden
    return total + 2 * model.head_dim * model.qk_norm + model.heads * model.attention_sinks


def mlp_matrices(model: Model, width: int) -> int:
    return (3 if model.gated else 2) * model.hidden * width


def mlp_parameters(model: Model, width: int) -> int:
    """Of one dense MLP or one expert."""
    biases = (2 if model.gated else 1) * width + model.hidden
    return mlp_matrices(model, width) + biases * (model.bias == "all")


def layer_parameters(model: Model, kind: LayerKind) -> int:
    total = attention_parameters(model) + model.layer_norms * norm_parameters(model)
    if not kind.moe:
        return total + mlp_parameters(model, model.dense_ffn)
    router = model.experts * (model.hidden + (model.bias == "all"))
    return (
        total + router + (model.experts + model.shared_experts) * mlp_parameters(model, model.ffn)
    )


def position_parameters(model: Model) -> int:
    return model.context * model.hidden * (model.positions == "learned")


def parameters(model: Model) -> int:
    tables = model.vocab * model.hidden * (1 if model.tied_embeddings else 2)
    layers = sum(layer_parameters(model, kind) for kind in model.layer_kinds())
    norms = (1 + model.embedding_norm) * norm_parameters(model)
    return tables + position_parameters(model) + layers + norms


def active_parameters(model: Model) -> int:
    """All but the routed experts that a token does not visit."""
    moe_layers = sum(kind.moe for kind in model.layer_kinds())
    unvisited = (model.experts - model.top_k) * mlp_parameters(model, model.ffn)
    return parameters(model) - moe_layers * unvisited


def experts_touched(experts: int, top_k: int, tokens: float) -> float:
    """The expected number of experts that at least one token picks, under uniform routing."""
    return float(experts * (1 - (1 - top_k / experts) ** tokens))


def kv_values_per_token(model: Model, tp: int = 1) -> int:
    """What one layer caches for one token, on one of `tp` ranks."""
    if model.latent:
        return model.latent.kv_rank + model.latent.rope_dim  # every rank keeps the whole latent
    # Past one KV head per rank the heads are replicated, so the cache stops shrinking.
    return 2 * max(1, model.kv_heads // tp) * model.head_dim


def layer_flops_per_token(model: Model) -> int:
    """The forward matrix products of all layers, without attention's scores and context."""
    visited = (model.top_k + model.shared_experts) * mlp_matrices(model, model.ffn)
    dense = mlp_matrices(model, model.dense_ffn)
    kinds = Counter(kind.moe for kind in model.layer_kinds())
    return 2 * (
        model.layers * attention_matrices(model) + kinds[True] * visited + kinds[False] * dense
    )


def attention_flops_per_pair(model: Model) -> int:
    """Scores and context for one query and one key, over one layer's heads."""
    return 2 * model.heads * (model.head_dim + model.v_dim)


def training_flops_per_token(model: Model, seq_len: int, vocab: int) -> float:
    """Megatron's count for MFU: causal attention counts half, and recomputation nothing."""
    reaches = (min(kind.window or seq_len, seq_len) for kind in model.layer_kinds())
    mean_keys = sum(reach * (1 - reach / (2 * seq_len)) for reach in reaches)
    head = 2 * model.hidden * vocab
    return 3 * (layer_flops_per_token(model) + head + mean_keys * attention_flops_per_pair(model))
