"""The requests that a job's settings stand for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kelisim.scenario.inference import Inference, Lengths
from kelisim.scenario.requests import TOKENS_PER_HASH, Floats, Ints, RequestTrace

_SHARED = (0,)


@dataclass(frozen=True, eq=False)
class Load:
    input_len: Ints
    output_len: Ints
    arrival_s: Floats | None
    """None in a closed loop, where a request is sent when another has ended."""
    clients: int
    segment_tokens: int
    """What each name of a `prefix` stands for; 0 if prompts have nothing in common."""
    hashed: RequestTrace | None = None

    def __len__(self) -> int:
        return len(self.input_len)

    def prefix(self, index: int) -> Sequence[int]:
        if self.hashed and self.hashed.hashes is not None and self.hashed.hash_ranges is not None:
            first, end = self.hashed.hash_ranges[index]
            names: list[int] = self.hashed.hashes[first:end].tolist()
            return names
        return _SHARED if self.segment_tokens else ()


def draw_load(job: Inference) -> Load:
    """Prompts, outputs and arrivals each have their own random stream.

    So a change of one leaves the others as they were, and a change of rate only scales the times.
    """
    count, trace = job.total_requests, job.requests
    if trace:
        input_len, output_len = trace.input_len[:count], trace.output_len[:count]
    else:
        input_len = _draw_lengths(job.input_len or 1, count, [job.seed, 0])
        output_len = _draw_lengths(job.output_len or 1, count, [job.seed, 1])
    hashed = trace if trace and trace.hashes is not None else None
    segment_tokens = TOKENS_PER_HASH if hashed else job.shared_prefix_len
    clients = min(job.concurrency or 0, count)
    return Load(input_len, output_len, _arrivals(job, count), clients, segment_tokens, hashed)


def _arrivals(job: Inference, count: int) -> Floats | None:
    if job.concurrency:
        return None
    if job.rate:
        shape = job.burstiness or 1.0
        gaps_s = np.random.default_rng([job.seed, 2]).gamma(shape, 1 / shape, count - 1) / job.rate
        return np.concatenate([[0.0], gaps_s.cumsum()])
    if job.requests and job.requests.arrival_s is not None:
        return job.requests.arrival_s[:count] / (job.speedup or 1.0)
    return np.zeros(count)


def _draw_lengths(lengths: int | Lengths, count: int, seed: list[int]) -> Ints:
    if isinstance(lengths, int):
        return np.full(count, lengths)
    random, shortest = np.random.default_rng(seed), lengths.min or 1
    if lengths.mean is None or lengths.sigma is None:
        return random.integers(shortest, lengths.longest, count, endpoint=True)
    draws = random.lognormal(math.log(lengths.mean) - lengths.sigma**2 / 2, lengths.sigma, count)
    return np.clip(draws.round(), shortest, lengths.longest).astype(np.int64)
