"""A scenario played for a profiler: every kernel of each simulated device."""

from kelisim.analysis.breakdown import Breakdown
from kelisim.analysis.profiles.serving import record_serving
from kelisim.analysis.profiles.simulated import Recording
from kelisim.analysis.profiles.training import record_training
from kelisim.mapping.inference_deployment import Deployment
from kelisim.mapping.layout import Layout
from kelisim.mapping.machine import Machine
from kelisim.run.outcome import Options
from kelisim.scenario.inference_load import draw_load
from kelisim.scenario.scenario import Scenario
from kelisim.workloads.serving.cluster import serve
from kelisim.workloads.training import TrainingStep


def record(scenario: Scenario, options: Options, *, limit: bool = True) -> Recording:
    """Runs repeat bit for bit, so this is the timeline that `simulate` gives figures of.

    Without a `limit`, a training step is never cut short: for when few devices are traced.
    """
    if scenario.training:
        timeline = TrainingStep(Layout(Machine(scenario)), fold=options.fold).play()
        return record_training(Breakdown(timeline), scenario.system, options.window, limit=limit)
    deployment = Deployment(scenario)
    load = draw_load(deployment.job)
    return record_serving(serve(deployment, load, fold=options.fold, window=options.window))
