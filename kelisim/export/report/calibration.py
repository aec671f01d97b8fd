"""The report of a calibration: a validation of the fit, and the constants that it moved."""

from dataclasses import replace

from kelisim.export.accuracy_tables import constant_row
from kelisim.export.report.parts import Report, Section, Table
from kelisim.export.report.validation import accuracy_report
from kelisim.studies.measured.calibrate import Calibration


def report(fit: Calibration) -> Report:
    accuracy = accuracy_report(
        "Predicted against measured, after the fit", fit.rows, fit.after, fit.warnings
    )
    stages = {"before": fit.before, "after": fit.after, "its source left out": fit.source_left_out}
    errors = [
        [name, *(f"{each[name].all.mean:.1%}" if name in each else "-" for each in stages.values())]
        for name in fit.after
    ]
    tables = [
        Table("Mean error", ["", *stages], errors, "lrrr"),
        Table(
            "Constants", ["", "before", "after", ""], list(map(constant_row, fit.constants)), "lrrl"
        ),
    ]
    return replace(
        accuracy,
        subtitle=f"{accuracy.subtitle}, each predicted by a fit that was made without it",
        sections=[*accuracy.sections, Section("The fit", tables=tables)],
    )
