"""The refusal that more devices would mend."""

from kelisim.errors import ScenarioError


class DoesNotFit(ScenarioError):
    """Whoever reports it to a user may add how many devices the job needs."""
