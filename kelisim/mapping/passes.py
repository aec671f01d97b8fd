"""Forward and backward through one layer's operators, as Megatron runs them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kelisim.devices.dtypes import SIZE_BYTES, DType
from kelisim.devices.kernels import Elementwise, Gemm
from kelisim.mapping.attention import attention_core
from kelisim.mapping.layers import Core, Exchange, Linear, Operator, Pointwise, Shard
from kelisim.mapping.work import Call, Collective, OperatorPasses, Phase, pipelined
from kelisim.network.collectives import CollectiveOp
from kelisim.scenario.parallel import Parallel
from kelisim.scenario.training import Training

_MIRROR: dict[CollectiveOp, CollectiveOp] = {
    "all_gather": "reduce_scatter",
    "reduce_scatter": "all_gather",
    "all_to_all": "all_to_all",
}


def value_dtype(training: Training) -> DType:
    """Of activations and of the weights that are kept and sent."""
    return "bf16" if training.precision == "fp8" else training.precision


@dataclass(frozen=True)
class Lowering:
    """Turns operators into phases under one plan."""

    shard: Shard
    parallel: Parallel
    training: Training
    dtype: DType = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", value_dtype(self.training))

    def passes(self, operator: Operator) -> OperatorPasses:
        match operator:
            case Linear():
                return self._linear(operator)
            case Pointwise():
                return _pointwise(operator)
            case Exchange():
                return self._exchange(operator)
            case Core():
                return attention_core(
                    operator, self.shard, self.parallel, self.training, self.dtype
                )

    def _exchange(self, exchange: Exchange) -> OperatorPasses:
        name, group, op = exchange.name, exchange.group, exchange.op
        if getattr(self.parallel, group) == 1:
            return OperatorPasses()
        forward = [Phase(collective=Collective(name, group, op, exchange.size_bytes))]
        if op not in _MIRROR:  # every rank has the gradient of an all-reduce's output already
            return OperatorPasses(forward)
        mirror = Collective(f"{name} grad", group, _MIRROR[op], exchange.size_bytes)
        return OperatorPasses(
            forward, [Phase(collective=mirror)], working_bytes=exchange.size_bytes
        )

    def _linear(self, linear: Linear) -> OperatorPasses:
        dtype = self.training.precision if linear.quantised else self.dtype
        rows, inputs, outputs, batch = linear.rows, linear.inputs, linear.outputs, linear.batch
        gradient = self.training.gradient_precision
        cast = self.shard.fused and dtype == "fp8"  # by the norm or the activation before it
        gemms = (
            Call(
                linear.name,
                Gemm(rows, outputs, inputs, dtype, dtype, self.dtype, batch, prequantised=cast),
            ),
            Call(
                f"{linear.name} dgrad", Gemm(rows, inputs, outputs, dtype, dtype, self.dtype, batch)
            ),
            Call(
                f"{linear.name} wgrad",
                Gemm(
                    outputs,
                    inputs,
                    rows,
                    dtype,
                    dtype,
                    gradient,
                    batch,
                    accumulate=True,
                    prequantised=True,
                ),
            ),
        )
        input_bytes = batch * rows * inputs * SIZE_BYTES[dtype]
        working_bytes = batch * rows * (inputs + outputs) * self.shard.value_bytes
        if linear.split == "none" or self.shard.tp == 1:
            forward, input_grad, weight_grad = ([Phase((call,))] for call in gemms)
            return OperatorPasses(forward, input_grad, weight_grad, input_bytes, working_bytes)
        if linear.split == "row":
            return self._row(linear, gemms, input_bytes, working_bytes)
        return self._column(linear, gemms, input_bytes, working_bytes)

    def _row(
        self, linear: Linear, gemms: tuple[Call, Call, Call], saved: float, working: float
    ) -> OperatorPasses:
        forward, dgrad, wgrad = gemms
        size_bytes = linear.rows * linear.outputs * self.shard.value_bytes
        first, *rest = self._sum(linear.name, size_bytes)
        phases = [*self._with(forward, first, feeds=False), *(Phase(collective=c) for c in rest)]
        input_grad = [Phase((dgrad,))]
        if self.shard.sequence_parallel:
            gather = Collective(f"{linear.name} grad", "tp", "all_gather", size_bytes)
            input_grad = self._with(dgrad, gather, feeds=True)
        shard_bytes = size_bytes / self.shard.tp * len(rest)  # an all-reduce works in place
        return OperatorPasses(phases, input_grad, [Phase((wgrad,))], saved, working + shard_bytes)

    def _column(
        self, linear: Linear, gemms: tuple[Call, Call, Call], saved: float, working: float
    ) -> OperatorPasses:
        forward, dgrad, wgrad = gemms
        size_bytes = linear.rows * linear.inputs * self.shard.value_bytes
        first, *rest = self._sum(f"{linear.name} grad", size_bytes)
        then = [Phase(collective=collective) for collective in rest]
        gather = Collective(linear.name, "tp", "all_gather", saved)
        again = (
            gather._replace(name=f"{linear.name} regather") if self.training.tp_regather else None
        )
        scattered = self.shard.sequence_parallel
        return OperatorPasses(
            forward=self._with(forward, gather, feeds=True) if scattered else [Phase((forward,))],
            input_grad=[Phase((dgrad,)), Phase(collective=first), *then],
            weight_grad=[Phase(collective=again), Phase((wgrad,))],
            saved_bytes=saved / self.shard.tp if again else saved,
            working_bytes=working + (saved if again else size_bytes / self.shard.tp * len(rest)),
            together=[Phase((dgrad,), again), Phase((wgrad,), first), *then],
        )

    def _sum(self, name: str, size_bytes: float) -> Iterator[Collective]:
        """The collectives that add up the TP ranks' partial sums."""
        if self.shard.sequence_parallel or self.training.tp_scatter_gather:
            yield Collective(name, "tp", "reduce_scatter", size_bytes)
        if not self.shard.sequence_parallel:
            op: CollectiveOp = "all_gather" if self.training.tp_scatter_gather else "all_reduce"
            yield Collective(name, "tp", op, size_bytes)

    def _with(self, gemm: Call, collective: Collective, *, feeds: bool) -> list[Phase]:
        if self.training.tp_overlap:
            return pipelined(gemm, collective, self.shard.tp, feeds=feeds)
        phases = [Phase(collective=collective), Phase((gemm,))]
        return phases if feeds else phases[::-1]


def _pointwise(operator: Pointwise) -> OperatorPasses:
    forward = Call(operator.name, Elementwise(operator.forward_bytes))
    backward = Call(f"{operator.name} grad", Elementwise(operator.backward_bytes))
    return OperatorPasses([Phase((forward,))], [Phase((backward,))], [], operator.saved_bytes)
