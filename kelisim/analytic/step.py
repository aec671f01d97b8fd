"""A training step's time in closed form, from numbers alone.

Arrays may have any leading axes, one for each plan, so that a search ranks many with this code.
"""

from typing import NamedTuple

import numpy as np

from kelisim.analytic.pipeline import FORMULAS, Array, Pipeline, before, excess

KEYS = ("compute", "recompute", "exposed_tp", "exposed_cp", "exposed_ep", "host")
"""The last axis of `Work.unit_s`."""
FORWARD, BACKWARD, INPUT_GRAD, WEIGHT_GRAD, PAIR_SAVING = range(5)
EMBEDDING, HEAD = 0, -1


class Plan(NamedTuple):
    """What the plans that are ranked together have in common."""

    schedule: str
    counts: Array
    """By rank, chunk and unit: the embedding, each kind of layer, and the head."""
    pp_overlap: bool
    dp_overlap: bool
    zero_stage: int
    """0 where there is one data-parallel rank."""
    offload: tuple[str, ...]
    overlap_slowdown: float

    @property
    def streams_weights(self) -> bool:
        return self.zero_stage == 3 and len(self.counts) == 1

    @property
    def streams_gradients(self) -> bool:
        return self.zero_stage == 2 or self.streams_weights

    @property
    def layer_mix(self) -> Array:
        """Each unit's share of the layers."""
        layers = self.counts.sum(axis=(0, 1))
        layers[[EMBEDDING, HEAD]] = 0
        return layers / layers.sum()  # type: ignore[no-any-return]


class Work(NamedTuple):
    """What depends on the microbatch."""

    microbatches: Array
    unit_s: Array
    """By rank (or one for all), pass, unit and `KEYS`."""
    hop_s: Array
    """By rank: a message to the next."""
    regather_s: Array
    """Of a message that came in parts."""
    activations_s: Array
    """By unit: its saved activations, to or from slow memory."""


class State(NamedTuple):
    """What depends only on the parameters. Collectives are by unit, or by rank and chunk."""

    unit_reduce_s: Array
    unit_replicas_s: Array
    unit_gather_s: Array
    unit_fetch_s: Array
    reduce_s: Array
    gather_s: Array
    last_bucket: float
    """The share of the first stage's parameters that its backward finishes last."""
    optimizer_s: Array
    optimizer_traffic_s: Array
    """By rank: what offload adds to the optimizer step."""
    closing_s: float
    """The tied embedding's all-reduce, and the gradients' norm."""
    host_s: float


class Estimate(NamedTuple):
    total_s: Array
    breakdown_s: dict[str, Array]
    """Averaged over ranks, without the bubble: that is what they leave of the total."""


def step_time(plan: Plan, work: Work, state: State) -> Estimate:
    formulas, m = FORMULAS[plan.schedule], work.microbatches[..., None]
    own_s = work.unit_s.sum(axis=-1)
    streamed = _streamed(plan, work, state, own_s)
    unit_s = own_s + sum(streamed.values())
    chunk_s = np.moveaxis(unit_s @ plan.counts.swapaxes(-1, -2), -2, 0)
    regather_s = work.regather_s[..., None, None]
    chunk_s[FORWARD] += regather_s * (1 - plan.counts[..., EMBEDDING])
    chunk_s[BACKWARD : INPUT_GRAD + 1] += regather_s * (1 - plan.counts[..., HEAD])
    pipe = Pipeline(*chunk_s, work.hop_s, m, plan.pp_overlap)  # type: ignore[call-arg]
    passes = formulas.passes(pipe)
    gather = _gathering(plan, state, pipe)
    reduce = _reducing(plan, state, pipe, split=formulas.split)
    # Replicas reduce on a stream of their own, which holds up nothing but the end of the step.
    reductions = m / _run_length(plan, m) if plan.streams_gradients else 0
    replicas_s = (reductions * (plan.counts @ state.unit_replicas_s).sum(axis=-1)).max(axis=-1)
    closing_s = state.optimizer_s + state.optimizer_traffic_s + gather.after_s
    backlog_s = excess(replicas_s - passes.total_s)
    total_s = state.host_s + gather.delay_s + passes.total_s + backlog_s + reduce.delay_s
    total_s = total_s + state.closing_s + closing_s.max(axis=-1)

    played = _passes_played(plan, m)
    visits = played[..., None] * plan.counts.sum(axis=1)[:, None, :] / len(plan.counts)
    breakdown = dict(zip(KEYS, np.einsum("...rpu,...rpuk->k...", visits, work.unit_s), strict=True))
    breakdown |= {"offload": state.optimizer_traffic_s.mean(), "exposed_dp": backlog_s}
    for key, seconds in streamed.items():
        breakdown[key] = breakdown[key] + (visits * seconds).sum(axis=(-3, -2, -1))
    messages = 2 * (plan.counts.shape[1] - 1 / len(plan.counts)) * work.microbatches
    breakdown["exposed_tp"] += messages * work.regather_s
    breakdown["exposed_dp"] += (gather.own_s + gather.after_s + reduce.own_s).mean(axis=-1)
    breakdown["exposed_pp"] = passes.messages_s.mean(axis=-1) + state.closing_s * 2 / max(
        2, pipe.ranks
    )
    breakdown["compute"] += (gather.slowed_s + reduce.slowed_s).mean(axis=-1)
    breakdown["optimizer"] = state.optimizer_s.mean()
    breakdown["host"] += state.host_s
    return Estimate(total_s, breakdown)


def _passes_played(plan: Plan, m: Array) -> Array:
    """By rank and pass: how often each of a rank's chunks plays it."""
    ranks = len(plan.counts)
    parted = m * np.ones(ranks) * FORMULAS[plan.schedule].split
    pairs = 0 * parted
    if plan.schedule == "dualpipe-v":
        below = np.arange(ranks)[::-1]
        parted, pairs = parted + (ranks + below) / 2, m - ranks - (below + (below == 0)) / 2
    return np.stack([m + 0 * parted, m - parted, parted, parted, -pairs], axis=-1)


def _run_length(plan: Plan, m: Array) -> Array:
    """Backward passes of a chunk for each reduction of streamed gradients."""
    if plan.streams_weights or plan.schedule != "interleaved":
        return np.ones_like(m)
    return m // np.maximum(1, m // len(plan.counts))


def _streamed(plan: Plan, work: Work, state: State, own_s: Array) -> dict[str, Array]:
    """What traffic that runs layer by layer adds to each pass of each unit, by breakdown key."""
    added: dict[str, Array] = {}
    if not (plan.streams_gradients or plan.offload):
        return added
    reads = np.array([1.0, 1, 1, 0, 0])[:, None]
    writes = np.array([0.0, 1, 0, 1, 0])[:, None]
    layer_s = (own_s @ plan.layer_mix)[..., None]
    # A unit's traffic hides behind its neighbour, a layer. The embedding is too short to hide any,
    # so it bears its own and its neighbour's.
    is_embedding = np.arange(own_s.shape[-1]) == EMBEDDING
    cover_s = np.where(is_embedding, 0, np.where(plan.layer_mix > 0, own_s, layer_s))
    if plan.streams_gradients:
        gather_s = reads * state.unit_gather_s * plan.streams_weights
        gather_s[BACKWARD:, [EMBEDDING, HEAD]] = 0
        side_s = gather_s + writes * state.unit_reduce_s
        if plan.dp_overlap:
            side_s[FORWARD, EMBEDDING] += gather_s[FORWARD] @ plan.layer_mix
            hidden_s = np.minimum(side_s, cover_s * plan.overlap_slowdown)
            if not plan.streams_weights:  # the next forward hides what the embedding cannot
                hidden_s[..., EMBEDDING] = np.minimum(
                    side_s[:, EMBEDDING], own_s[..., :1, :] @ plan.counts[0].sum(axis=0)
                )
        else:
            side_s, hidden_s = side_s + writes * state.unit_replicas_s, 0 * cover_s
        share = 1 / _run_length(plan, work.microbatches[..., None, None, None])
        added["exposed_dp"] = share * (side_s - hidden_s)
        added["compute"] = share * hidden_s * (1 - 1 / plan.overlap_slowdown)
        cover_s = cover_s + np.where(is_embedding, 0, added["exposed_dp"] + added["compute"])
    fetch_s = reads * state.unit_fetch_s + 0 * own_s
    fetch_s[..., FORWARD, EMBEDDING] += state.unit_fetch_s @ plan.layer_mix
    moved_s = reads * work.activations_s[..., None, None, :]
    # Forward stores its activations on the link's other direction; backward fetches them.
    inward_s = fetch_s + moved_s * (np.arange(5) != FORWARD)[:, None]
    added["offload"] = excess(np.maximum(inward_s, moved_s) - cover_s)
    return added


class _Exposure(NamedTuple):
    delay_s: Array
    """Of the whole step."""
    own_s: Array
    """By rank, as are the rest: how long it stands still."""
    slowed_s: Array
    after_s: Array
    """What follows the optimizer step."""


def _gathering(plan: Plan, state: State, pipe: Pipeline) -> _Exposure:
    """Of updated weights: ahead of each chunk's first forward, or after the optimizer."""
    nothing = 0 * pipe.forward[..., 0]
    if plan.zero_stage == 0 or plan.streams_weights:
        return _Exposure(nothing[..., 0], nothing, nothing, nothing)
    whole_s = nothing + state.gather_s.sum(axis=-1)
    if not plan.dp_overlap and plan.zero_stage < 3:
        return _Exposure(nothing[..., 0], nothing, nothing, whole_s)
    if not plan.dp_overlap:
        first_s = state.gather_s[:, 0].sum() + state.gather_s[:, 1:].max(axis=0, initial=0).sum()
        return _Exposure(nothing[..., 0] + first_s, whole_s, nothing, nothing)
    arrival_s = before(pipe.forward[..., 0] + pipe.down)
    late_s, hidden_s = _queue(plan, state, pipe, state.gather_s, pipe.forward, arrival_s)
    slowed_s = hidden_s * (1 - 1 / plan.overlap_slowdown)
    return _Exposure((late_s + slowed_s).max(axis=-1), late_s, slowed_s, nothing)


def _reducing(plan: Plan, state: State, pipe: Pipeline, *, split: bool) -> _Exposure:
    """Of gradients after each chunk's last backward. A later rank has the drain to do it in."""
    nothing = 0 * pipe.forward[..., 0]
    if plan.streams_gradients:
        last_s = state.last_bucket * state.reduce_s[0, 0] * plan.dp_overlap
        counted = plan.streams_weights
        return _Exposure(nothing[..., 0] + last_s * (not counted), nothing, nothing, nothing)
    backward = pipe.input_grad + pipe.weight_grad if split else pipe.backward
    early_s = nothing if split else before(backward[..., 0] + pipe.down)
    if not plan.dp_overlap:
        whole_s = nothing + state.reduce_s.sum(axis=-1)
        return _Exposure((whole_s - early_s).max(axis=-1), whole_s, nothing, nothing)
    releasing = pipe.weight_grad if split else pipe.backward
    late_s, hidden_s = _queue(plan, state, pipe, state.reduce_s, releasing, early_s, backward)
    slowed_s = hidden_s * (1 - 1 / plan.overlap_slowdown)
    own_s = late_s + np.minimum(early_s, state.reduce_s[:, 0])
    return _Exposure((late_s + slowed_s).max(axis=-1), own_s, slowed_s, nothing)


def _queue(
    plan: Plan,
    state: State,
    pipe: Pipeline,
    collective_s: Array,
    pass_s: Array,
    slack_s: Array,
    round_s: Array | None = None,
) -> tuple[Array, Array]:
    """By rank: how far its chunks' collectives, one after another, outlast what can hide them.

    Time counts away from the edge of the step, where chunk 0 is. Only the first stage's collective
    comes in buckets, which its own pass hides. Also gives the time that does run beside compute.
    """
    rounds = pipe.round_size[..., None] * (pass_s if round_s is None else round_s)
    window_s = (rounds.cumsum(axis=-1) - rounds) * plan.overlap_slowdown
    bucketed = np.zeros(collective_s.shape)
    bucketed[0, 0] = 1 - state.last_bucket
    in_pass_s = np.minimum(bucketed * collective_s, bucketed * pass_s * plan.overlap_slowdown)
    late_s = collective_s.cumsum(axis=-1) - np.maximum(window_s, in_pass_s) - slack_s[..., None]
    late_s = excess(late_s.max(axis=-1))
    hidden_s = excess(collective_s.sum(axis=-1) - late_s - slack_s)
    return late_s, hidden_s
