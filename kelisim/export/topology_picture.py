"""A picture of the machine, with its links coloured by their use."""

import os
from collections import defaultdict
from html import escape

import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from kelisim.analysis.link_map import MOST_DEVICES_DRAWN, Cable, Level, LinkMap
from kelisim.export.output import whole_file
from kelisim.export.topology_layout import Point, kind_of, path, positions

# Viridis from its green end: its lightness falls steadily, so it reads without telling hues apart.
_SCALE = sample_colorscale("Viridis", [0.9 * (1 - step / 10) for step in range(11)])
_IDLE = "#d9d9d9"
_SHADES = 64
_MOST_SEGMENTS = 200
_LEVEL_PX, _GRAPH_PX = 56, 560
_MARKS = {
    "rank": ("device", "square"),
    "socket": ("empty socket", "square-open"),
    "nic": ("NIC", "triangle-up"),
    "pcie": ("PCIe switch", "diamond-open"),
    "host": ("host", "circle-open"),
    "node": ("node", "circle"),
}


def write_topology_picture(machine: LinkMap, file: str | os.PathLike[str]) -> None:
    """One HTML file, with plotly's script inside it."""
    page = topology_figure(machine).to_html(
        include_plotlyjs=True, div_id="topology", config={"displaylogo": False}
    )
    with whole_file(file) as output:
        output.write(page.encode(errors="replace"))


def topology_figure(machine: LinkMap) -> go.Figure:
    """A bar for each level of links, below every node and link if the machine is small."""
    top = 100 * max((level.uses[0][0] for level in machine.levels if level.uses), default=1.0)
    heights = [_GRAPH_PX] * bool(machine.cables) + [_LEVEL_PX * max(len(machine.levels), 3)]
    figure = make_subplots(len(heights), row_heights=heights, vertical_spacing=0.04)
    if machine.cables:
        placed = positions(machine)
        figure.add_traces([*_lines(machine, placed, top), *_vertices(placed)], 1, 1)
        figure.update_xaxes(visible=False, row=1).update_yaxes(visible=False, row=1)
    figure.add_traces([t for level in machine.levels for t in _bars(level)], len(heights), 1)
    figure.update_xaxes(
        title="share of the level's links, busiest first (grey: idle)",
        range=[0, 100],
        ticksuffix="%",
        row=len(heights),
    )
    about = f"{machine.kind}, {machine.devices:,} devices"
    if not machine.cables:
        about += f"; by level, since single links are drawn for up to {MOST_DEVICES_DRAWN}"
    colorbar = {"title": "mean use,<br>% of the<br>link's rate", "ticksuffix": "%", "len": 0.8}
    return figure.update_layout(
        title={"text": _text(machine.title), "subtitle": {"text": about}},
        template="simple_white",
        height=sum(heights) + 200,
        barmode="stack",
        coloraxis={"colorscale": _SCALE, "cmin": 0, "cmax": top, "colorbar": colorbar},
        legend={"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
    )


def _text(name: str) -> str:
    """Plotly reads some HTML in its labels; a user's names must stay text."""
    return escape(name, quote=False)


def _lines(machine: LinkMap, placed: dict[str, Point], top: float) -> list[go.Scatter]:
    """A line has one colour, so links are drawn in shades, the busiest on top."""
    shades: dict[int, list[Point | tuple[None, None]]] = defaultdict(list)
    middles = []
    for cable in machine.cables:
        points = path(*(placed[end] for end in cable.ends))
        shade = round(_SHADES * min(1, 100 * cable.mean_use / top)) if cable.mean_use else -1
        shades[shade] += [*points, (None, None)]
        middles.append(points[len(points) // 2])
    lines = []
    for shade, drawn in sorted(shades.items()):
        color = sample_colorscale(_SCALE, shade / _SHADES)[0] if shade >= 0 else _IDLE
        line = {"color": color, "width": 1 + 1.5 * max(shade, 0) / _SHADES}
        x, y = zip(*drawn, strict=True)
        lines.append(go.Scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip"))
    x, y = zip(*middles, strict=True)
    texts = [_about(cable) for cable in machine.cables]
    tips = go.Scatter(x=x, y=y, mode="markers", opacity=0, hovertext=texts, hoverinfo="text")
    return [trace.update(showlegend=False) for trace in (*lines, tips)]


def _about(cable: Cable) -> str:
    return (
        f"{_text(' to '.join(cable.ends))}<br>{cable.link_class}, {cable.bandwidth / 1e9:,.4g} GB/s"
        f"<br>mean use {cable.mean_use:.1%}, peak {cable.peak_use:.0%}"
    )


def _vertices(placed: dict[str, Point]) -> list[go.Scatter]:
    marks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for vertex in placed:
        marks[_MARKS.get(kind_of(vertex), ("switch", "diamond"))].append(vertex)
    return [
        go.Scatter(
            x=[placed[vertex][0] for vertex in vertices],
            y=[placed[vertex][1] for vertex in vertices],
            name=name,
            mode="markers",
            marker={"symbol": symbol, "size": 9 if len(placed) < 200 else 6, "color": "#333"},
            hovertext=[_text(vertex) for vertex in vertices],
            hoverinfo="text",
        )
        for (name, symbol), vertices in sorted(marks.items())
    ]


def _bars(level: Level) -> list[go.Bar]:
    """The level's links side by side; where their uses are many, the nearest are drawn as one."""
    highest = level.uses[0][0] if level.uses else 0.0
    merged: dict[int, tuple[float, int]] = {}
    for use, count in level.uses:
        step = round(_MOST_SEGMENTS * use / highest) if highest else 0
        most, so_far = merged.get(step, (use, 0))
        merged[step] = most, so_far + count
    uses = list(merged.values())
    idle = level.links - sum(count for _, count in uses)
    name = f"<b>{level.name}</b>, {level.links:,} links<br>busiest {highest:.1%}"
    parts: list[tuple[list[tuple[float, int]], dict[str, object]]] = [
        (uses, {"color": [100 * use for use, _ in uses], "coloraxis": "coloraxis"}),
        ([(0.0, idle)], {"color": _IDLE}),
    ]
    return [
        go.Bar(
            x=[100 * count / level.links for _, count in part],
            y=[name] * len(part),
            orientation="h",
            marker={**marker, "line": {"width": 0}},
            text=[f"{use:.1%}" if use else "" for use, _ in part],
            textposition="inside",
            insidetextanchor="middle",
            hovertext=[f"{count:,} links at up to {use:.1%}" for use, count in part],
            hoverinfo="text",
            showlegend=False,
        )
        for part, marker in parts
    ]
