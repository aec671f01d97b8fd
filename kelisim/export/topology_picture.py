"""A picture of the machine alone, with its links coloured by their use."""

import os

from kelisim.analysis.link_map import LinkMap
from kelisim.export.report.network_charts import topology
from kelisim.export.report.page import write_page
from kelisim.export.report.parts import Report, Section


def write_topology_picture(machine: LinkMap, file: str | os.PathLike[str]) -> None:
    about = f"{machine.kind}, {machine.devices:,} devices"
    links = Section(
        "Links", list(topology(machine)), notes=["There are none."] * (not machine.levels)
    )
    write_page(Report(machine.title, about, sections=[links]), file)
