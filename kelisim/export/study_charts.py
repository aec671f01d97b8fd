"""A sweep as lines or a heat map, and serving's frontier."""

import html
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from typing import TYPE_CHECKING, Any

from kelisim.analysis.figures import BREAKDOWN_KEYS
from kelisim.errors import ScenarioError, unknown
from kelisim.export.figure_names import named, shown
from kelisim.export.output import whole_file
from kelisim.studies.figures import FIGURES
from kelisim.studies.search.answer import FrontierPoint
from kelisim.studies.search.frontier import thrift
from kelisim.studies.sweep import Row, Sweep
from kelisim.studies.values import Values, as_text, read_values
from kelisim.units import BANDWIDTH, FLOP_RATE, NUMBER, SIZE, TIME

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# Okabe and Ito's, for the colour-blind; a symbol tells the series apart as well.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "pentagon", "star")
_UNIT_OF_KEY = {
    "bandwidth": "B/s",
    "capacity": "bytes",
    "flops": "FLOP/s",
    "latency": "s",
    "overhead": "s",
    "_len": "tokens",
    ".rate": "requests/s",
}
_MOST_TICKS, _MOST_LABELLED_CELLS = 16, 200
_LOG_PAST = 8


def check_choices(vary: Values, figure: str | None, kind: str | None) -> None:
    """Refuse before a sweep what could not be drawn after it."""
    known = [*FIGURES, *(f"{key}_s" for key in BREAKDOWN_KEYS)]
    if figure not in (None, *known):
        raise ScenarioError(unknown("figure", figure, known))
    varied = sum(len(values) > 1 for values in read_values(vary, "vary").values())
    if kind == "heatmap" and varied != 2:
        raise ScenarioError(f"a heat map needs two varied keys, not {varied}. Draw lines.")


def sweep_figure(sweep: Sweep, figure: str = "tokens_per_s", kind: str | None = None) -> "Figure":
    """`kind` is `line` or `heatmap`. By default, two varied keys make a heat map."""
    check_choices(sweep.vary, figure, kind)
    keys = [key for key, values in sweep.vary.items() if len(values) > 1] or list(sweep.vary)[:1]
    drawable = [
        key
        for key in sweep.rows[0]
        if "." not in key and any(type(row[key]) in (int, float) for row in sweep.rows)
    ]
    if not drawable:
        raise ScenarioError("no point has a result, so there is nothing to draw.")
    if figure not in drawable:
        raise ScenarioError(f"no point has a {figure}. Draw another, such as total_s.")
    draw = _heat_map if kind == "heatmap" or (kind is None and len(keys) == 2) else _lines
    chart = draw(sweep, keys, figure)
    title = f"{named(figure).label} by {' and '.join(keys)}"
    remarks = ["each point has its own best plan"] * sweep.best_plan
    sizes = {row["devices"] for row in sweep.rows} - {None}
    if len(sizes) > 1 and "system.devices" not in sweep.vary:
        remarks.append(f"the points have from {min(sizes):,} to {max(sizes):,} devices")
    below = f"<br><sub>{'; '.join(remarks)}</sub>" if remarks else ""
    return chart.update_layout(template="plotly_white", title=_text(title) + below)


def _text(value: Any) -> str:
    return html.escape(as_text(value), quote=False)


def _figure_title(figure: str) -> str:
    label, unit, _ = named(figure)
    return f"{label} ({unit})" if unit else label


def _key_title(key: str, values: Sequence[Any]) -> str:
    """Values that were given with a unit show it themselves."""
    bare = all(_numbers([value], NUMBER) for value in values)
    units = [unit for ending, unit in _UNIT_OF_KEY.items() if key.endswith(ending) and bare]
    return _text(f"{key} ({units[0]})" if units else key)


def _numbers(values: Sequence[Any], *dimensions: Any) -> list[float] | None:
    for dimension in dimensions:
        with suppress(ScenarioError):
            return [dimension.read(value) for value in values]
    return None


def _value(row: Row, figure: str) -> float | None:
    return None if row[figure] is None else row[figure] * named(figure).scale


def _hover(row: Row, keys: Sequence[str], figure: str) -> str:
    lines = [f"{key}: {as_text(row[key])}" for key in keys]
    lines += [row["reason"] or f"{named(figure).label}: {shown(figure, row[figure])}"]
    lines += [row.get("plan") or "", "does not fit" * (row["fits"] is False)]
    return "<br>".join(map(_text, filter(None, lines)))


def _lines(sweep: Sweep, keys: Sequence[str], figure: str) -> "Figure":
    """The first key runs along, and each combination of the others is a line."""
    from plotly.graph_objects import Figure

    along, values = keys[0], sweep.vary[keys[0]]
    numbers = _numbers(values, NUMBER, BANDWIDTH, SIZE, TIME, FLOP_RATE)
    places = numbers or list(map(float, range(len(values))))
    series: dict[str, list[tuple[float, Row]]] = {}
    for row in sweep.rows:
        name = ", ".join(_text(row[key]) for key in keys[1:])
        series.setdefault(name, []).append((places[values.index(row[along])], row))
    chart = Figure()
    for (name, points), colour, symbol in zip(series.items(), cycle(_COLOURS), cycle(_SYMBOLS)):
        points.sort(key=lambda point: point[0])
        symbols = [symbol + "-open" * (row["fits"] is False) for _, row in points]
        chart.add_scatter(
            x=[place for place, _ in points],
            y=[_value(row, figure) for _, row in points],
            mode="lines+markers" if numbers else "markers",
            marker={"color": colour, "symbol": symbols, "size": 11},
            name=name,
            text=[_hover(row, keys, figure) for _, row in points],
            hoverinfo="text",
        )
    wide = numbers and 0 < _LOG_PAST * min(numbers) <= max(numbers)
    chart.update_xaxes(title_text=_key_title(along, values), type="log" if wide else "linear")
    step = -(-len(values) // _MOST_TICKS) if numbers else 1
    chart.update_xaxes(tickvals=places[::step], ticktext=list(map(_text, values[::step])))
    chart.update_yaxes(title_text=_figure_title(figure), rangemode="tozero", exponentformat="SI")
    if any(row["fits"] is False for row in sweep.rows):
        _note(chart, "a hollow point does not fit in memory")
    return chart.update_layout(legend_title_text="<br>".join(map(_text, keys[1:])))


def _note(chart: "Figure", text: str) -> None:
    chart.add_annotation(
        text=text, xref="paper", yref="paper", x=1, y=1, yanchor="bottom", showarrow=False
    )


def _heat_map(sweep: Sweep, keys: Sequence[str], figure: str) -> "Figure":
    """What does not fit has no colour, so that it never looks like the best."""
    from plotly.graph_objects import Figure

    up = sweep.vary[keys[1]]
    grid = [sweep.rows[row :: len(up)] for row in range(len(up))]
    labelled = len(sweep.rows) <= _MOST_LABELLED_CELLS
    chart = Figure().add_heatmap(
        z=[[_value(row, figure) if row["fits"] else None for row in line] for line in grid],
        text=[[shown(figure, row[figure]) if row["fits"] else "" for row in line] for line in grid],
        texttemplate="%{text}" if labelled else None,
        hovertext=[[_hover(row, keys, figure) for row in line] for line in grid],
        hoverinfo="text",
        colorscale="Cividis",
        colorbar={"title": {"text": _figure_title(figure), "side": "right"}},
        xgap=2,
        ygap=2,
    )
    for index, row in enumerate(sweep.rows if labelled else ()):
        if not row["fits"]:
            x, y = divmod(index, len(up))
            why = "does not fit" if row["status"] == "ok" else row["status"]
            chart.add_annotation(x=x, y=y, text=why, showarrow=False, font_color="#666")
    for update, key in zip((chart.update_xaxes, chart.update_yaxes), keys, strict=True):
        values = sweep.vary[key]
        ticks = {"tickvals": list(range(len(values))), "ticktext": list(map(_text, values))}
        update(title_text=_key_title(key, values), showgrid=False, zeroline=False, **ticks)
    return chart


def frontier_figure(points: Sequence[FrontierPoint]) -> "Figure":
    from plotly.graph_objects import Figure

    if not points:
        raise ScenarioError("no replica serves every request, so there is no frontier to draw.")
    chart = Figure().add_scatter(
        x=[1000 * point.latency_per_token_s for point in points],
        y=list(map(thrift, points)),
        mode="lines",
        line={"color": "#BBB"},
        showlegend=False,
        hoverinfo="skip",
    )
    names = dict.fromkeys(point.replica for point in points)
    for name, colour, symbol in zip(names, cycle(_COLOURS), cycle(_SYMBOLS)):
        own = [point for point in points if point.replica == name]
        symbols = [symbol + "-open" * (point.meets_slo is False) for point in own]
        chart.add_scatter(
            x=[1000 * point.latency_per_token_s for point in own],
            y=list(map(thrift, own)),
            mode="markers+text",
            text=[str(point.concurrency) for point in own],
            textposition="top left",
            marker={"color": colour, "symbol": symbols, "size": 11},
            name=_text(name),
        )
    each = "output tokens for a dollar" if points[0].output_tokens_per_usd else ""
    chart.update_xaxes(title_text="latency of a request, for each output token (ms)", type="log")
    chart.update_yaxes(title_text=each or "output tokens/s for each device", rangemode="tozero")
    chart.update_xaxes(tickformat="~g")  # or 20 would read as 2
    misses = any(point.meets_slo is False for point in points)
    _note(chart, "labels count a replica's clients" + "; a hollow point misses the SLO" * misses)
    return chart.update_layout(
        template="plotly_white", title="Throughput against latency", legend_title_text="replica"
    )


def write_chart(chart: "Figure", path: str | os.PathLike[str]) -> None:
    """One page that works offline."""
    page = chart.to_html(include_plotlyjs=True, div_id="chart", config={"displaylogo": False})
    with whole_file(path) as file:
        file.write(page.encode())
