"""Each rank's peak memory in training, in closed form, from numbers alone."""

from typing import NamedTuple

import numpy as np

from kelisim.analytic.numbers import EMBEDDING, HEAD, Plan
from kelisim.analytic.pipeline import FORMULAS, Array

# Layers' worth on the device of what streams through it: one in use, and one on its way.
_IN_TRANSIT = 2


class Sizes(NamedTuple):
    """By unit. Activations may have leading axes, one for each plan."""

    parameters: Array
    sharded_parameters: Array
    saved_bytes: Array
    owed_bytes: Array
    working_bytes: Array
    weight_bytes: float
    """For each parameter, as are the rest."""
    sharded_weight_bytes: float
    gradient_bytes: float
    optimizer_bytes: float


def peak_bytes(plan: Plan, sizes: Sizes, microbatches: Array) -> dict[str, Array]:
    """By kind, and then by rank; `slow` is what lies in slow memory."""
    kinds = _state(plan, sizes)
    ranks, chunks, _ = plan.counts.shape
    formulas = FORMULAS[plan.schedule]
    held = formulas.held(ranks, chunks, microbatches[..., None])
    units = (held[..., None] * plan.counts).sum(axis=-2)
    kept = sizes.saved_bytes[..., None, :] * units
    activations = kept[..., :HEAD].sum(axis=-1)
    if "activations" in plan.offload:
        layer_bytes = sizes.saved_bytes[..., 1:HEAD].max(axis=-1, keepdims=True)
        staying = np.minimum(activations, kept[..., EMBEDDING] + (_IN_TRANSIT + 1) * layer_bytes)
        kinds["slow"], activations = kinds["slow"] + activations - staying, staying
    if formulas.split:
        # ZB-H1 puts off more weight gradients on each rank; ZB-V, until the end, hardly any.
        put_off = np.minimum(np.arange(ranks) * (chunks == 1) + 1, held[..., -1])
        replaced = 0 if "activations" in plan.offload else sizes.saved_bytes
        owed = (sizes.owed_bytes - replaced)[..., None, :] * plan.counts[:, -1]
        activations = activations + put_off * owed[..., :HEAD].sum(axis=-1)
    # One microbatch's logits are gone before backward reaches a layer and needs its buffers.
    present = plan.counts.sum(axis=1) > 0
    working = sizes.working_bytes[..., None, :] * present
    logits = sizes.saved_bytes[..., HEAD:] * present[:, HEAD] * (not formulas.split)
    other = kept[..., HEAD] + np.maximum(
        working[..., HEAD], working[..., :HEAD].max(axis=-1) - logits
    )
    return kinds | {"activations": activations, "other": other}


def _state(plan: Plan, sizes: Sizes) -> dict[str, Array]:
    per_rank = plan.counts.sum(axis=1)
    whole, shard = per_rank @ sizes.parameters, per_rank @ sizes.sharded_parameters
    layer = (sizes.parameters * (per_rank > 0))[:, 1:HEAD].max(axis=-1)
    ends = per_rank[:, [EMBEDDING, HEAD]] @ sizes.parameters[[EMBEDDING, HEAD]]
    largest = (sizes.parameters * (per_rank > 0)).max(axis=-1)
    kinds = {
        "weights": shard * sizes.sharded_weight_bytes
        if plan.zero_stage == 3
        else whole * sizes.weight_bytes,
        "gradients": (shard if plan.zero_stage >= 2 else whole) * sizes.gradient_bytes,
        "optimizer": (shard if plan.zero_stage >= 1 else whole) * sizes.optimizer_bytes,
        "slow": 0 * whole,
    }
    for kind in ("weights", "optimizer"):
        if kind in plan.offload:
            kinds["slow"], kinds[kind] = kinds["slow"] + kinds[kind], 0 * whole
    if plan.streams_weights:
        kinds["weights"] = kinds["weights"] + (ends + layer) * sizes.weight_bytes
    elif "weights" in plan.offload:
        kinds["weights"] = (largest + layer) * sizes.weight_bytes
    if plan.zero_stage == 3 and not plan.streams_weights:
        kinds["weights"] = kinds["weights"] + whole * sizes.weight_bytes
    unreduced = 0 * whole
    if plan.streams_gradients:
        once_a_round = plan.counts.shape[1] > 1 and not plan.streams_weights
        chunk = (plan.counts @ sizes.parameters).max(axis=-1)
        unreduced = (
            chunk if once_a_round else np.minimum(whole, np.maximum(largest, _IN_TRANSIT * layer))
        )
    elif plan.zero_stage == 3:
        unreduced = whole
    kinds["gradients"] = kinds["gradients"] + unreduced * sizes.gradient_bytes
    return kinds
