"""Looking into a report."""


def charts_in(report):
    """By name, in their JSON form."""
    sections = report.to_dict()["sections"]
    return {chart["name"]: chart for section in sections for chart in section["charts"]}


def pieces_of(chart):
    """Each piece of a chart of bars: its row, colour and length."""
    return [
        (row, trace["marker"]["color"], size)
        for trace in chart["figure"]["data"]
        for row, size in zip(trace["y"], trace["x"], strict=True)
    ]
