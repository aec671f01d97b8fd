"""The questions turned round: what hardware a goal needs."""
