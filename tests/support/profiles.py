"""Profiler files for tests, written from a few events."""

import json


def kernel(name, ts, dur, stream=7, **arguments):
    event = {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": ts}
    return event | {"dur": dur, "args": {"device": 0, "stream": stream} | arguments}


def nccl(op, ts, dur, group=None):
    described = {"Collective name": op.lower(), "Process Group Name": group} if group else {}
    return kernel(f"ncclDevKernel_{op}_Sum_bf16_RING_LL(args)", ts, dur, 20, **described)


def step(number, ts, dur, category="user_annotation"):
    return {"ph": "X", "cat": category, "name": f"ProfilerStep#{number}", "ts": ts, "dur": dur}


def launch(correlation, ts):
    event = {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": ts, "dur": 1}
    return event | {"args": {"correlation": correlation}}


def write_ranks(folder, *events_of_ranks):
    folder.mkdir(exist_ok=True)
    for rank, events in enumerate(events_of_ranks):
        trace = {"distributedInfo": {"rank": rank}, "traceEvents": events}
        (folder / f"host{rank}.pt.trace.json").write_text(json.dumps(trace))
    return folder
