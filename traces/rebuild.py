"""Write the trace of every scenario in this folder, beside it: `make traces`."""

from pathlib import Path

import kelisim

if __name__ == "__main__":
    for scenario in sorted(Path(__file__).parent.glob("*.yaml")):
        trace = scenario.with_suffix(".pftrace.gz")
        kelisim.simulate(scenario).write_trace(trace, detail="kernel")
        print(f"{trace.name}: {trace.stat().st_size / 1e3:,.0f} kB")
