"""The ways in which an accelerator runs a model. docs/accelerators.md describes each."""

from typing import Literal

Execution = Literal["kernels", "dataflow", "weight-streaming", "static", "bulk-synchronous"]

IN_SRAM: tuple[Execution, ...] = ("weight-streaming", "static", "bulk-synchronous")
"""Those whose main memory is on the chip."""
