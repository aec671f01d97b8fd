"""Small plans, whose scenarios play at once."""

import kelisim

HOUR_S, DAY_S, YEAR_S = 3600, 86_400, 365.25 * 86_400
NEVER = {"mtbf": "1e11 years"}
STEP_TOKENS = 64 * 1024
MODEL = {"base": "gpt2", "layers": 2}
TRAINING = {"model": MODEL, "training": {"seq_len": 1024, "global_batch": 64}}
SERVING = {"model": MODEL, "inference": {"batch": 8, "input_len": 30, "output_len": 10}}


def training(name="run", **keys):
    return {"name": name, "scenario": TRAINING, "devices": 16, **keys}


def serving(name="chat", **keys):
    return {"name": name, "scenario": SERVING, "devices": 16, **keys}


def plan(*workloads, devices=32, system=(), **keys):
    return {
        "format": 1,
        "system": {"device": "h100-sxm", "devices": devices, **dict(system)},
        "duration": "100 days",
        "seeds": 1,
        "workloads": list(workloads),
        **keys,
    }


def live(*workloads, **keys):
    return kelisim.lifetime(plan(*workloads, **keys))


def warned(answer, words):
    return any(words in warning for warning in answer.warnings)
