"""How a chip's clock trades against its power."""

# Voltage follows the clock, so power goes as its cube; TSMC's steps from N16 to N2 agree, with
# 1.98 times the speed for a saving of 7.5. An estimate: below this share of the clock the voltage
# is at its floor, and power goes as the clock alone.
_LEAST_VOLTAGE = 0.6
LEAST_ENERGY = _LEAST_VOLTAGE**2
"""Of an operation at the lowest voltage, as a share of its energy at the full clock."""


def clock_within(power: float) -> float:
    """The clock at which logic draws this share of the power that it draws at a clock of 1."""
    return float(min(power ** (1 / 3), power / LEAST_ENERGY))
