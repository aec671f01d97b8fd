"""Sends a scenario to the code for its kind of job, and adds what holds for every kind."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Protocol, TypeVar, cast

from kelisim.run import accuracy
from kelisim.run.outcome import Gaps, Options, Outcome, Reconciliation
from kelisim.scenario.scenario import Scenario

_Answer = TypeVar("_Answer", Outcome, Gaps, Reconciliation)


class _Job(Protocol):
    def simulate(self, scenario: Scenario, options: Options) -> Outcome: ...
    def estimate(self, scenario: Scenario) -> Outcome: ...
    def gaps(self, scenario: Scenario, options: Options) -> Gaps: ...
    def reconcile(self, scenario: Scenario, options: Options) -> Reconciliation: ...


def _job(scenario: Scenario) -> _Job:
    """Imported when needed, so that neither kind of job pays for the other's start."""
    return cast(
        _Job, import_module(f"kelisim.run.{'training' if scenario.training else 'inference'}")
    )


def simulate(scenario: Scenario, options: Options) -> Outcome:
    return _qualified(_job(scenario).simulate(scenario, options))


def estimate(scenario: Scenario) -> Outcome:
    return _qualified(_job(scenario).estimate(scenario))


def gaps(scenario: Scenario, options: Options) -> Gaps:
    return _warned(_job(scenario).gaps(scenario, options), scenario)


def reconcile(scenario: Scenario, options: Options) -> Reconciliation:
    return _warned(_job(scenario).reconcile(scenario, options), scenario)


def _qualified(outcome: Outcome) -> Outcome:
    scenario = outcome.scenario
    return _warned(replace(outcome, expected_error=accuracy.expected_error(scenario)), scenario)


def _warned(answer: _Answer, scenario: Scenario) -> _Answer:
    return replace(answer, warnings=[*answer.warnings, *_warnings(scenario)])


def _warnings(scenario: Scenario) -> Iterator[str]:
    parallel = scenario.parallel
    yield from scenario.model.caveats()
    yield from accuracy.caveats(scenario)
    yield from scenario.system.caveats()
    for key, value in scenario.stack if scenario.stack.lossless else ():
        if key.endswith("_efficiency") and value != 1:
            yield f"stack.{key} has no effect here: set stack.lossless to false."
    ranks = {
        "tp": parallel.tp,
        "dp": parallel.copies if scenario.training else parallel.dp,
        "cp": parallel.cp,
        "ep": parallel.ep,
    }
    for kind, algorithm in parallel.algorithms:
        if algorithm != "auto" and ranks[kind] == 1:
            yield f"parallel.algorithms.{kind} has no effect here: {kind} is 1."
