"""Sends a search to the code for its kind of job."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING

from kelisim.errors import ScenarioError, echo
from kelisim.run.outcome import Progress
from kelisim.studies.search.answer import STEPS, Search
from kelisim.studies.search.brief import Brief

if TYPE_CHECKING:
    from kelisim.studies.search.serving import Price

MOST_PLANS = 100


def search(
    brief: Brief,
    top: int,
    executor: Executor,
    progress: Progress | None = None,
    price: "Price" = None,
    *,
    with_frontier: bool = True,
) -> Search:
    if not (isinstance(top, int) and 1 <= top <= MOST_PLANS):
        raise ScenarioError(f"{echo(top)} must be a whole number from 1 to {MOST_PLANS}.", "top")
    try:
        if brief.draft.inference:
            from kelisim.studies.search import serving

            found = serving.search(
                brief, top, executor, progress, price, with_frontier=with_frontier
            )
        elif price is not None:
            raise ScenarioError(
                "on given devices, the fastest plan is the cheapest. Leave this out.", "price"
            )
        else:
            from kelisim.studies.search import training

            found = training.search(brief, top, executor, progress)
    except ScenarioError as error:
        raise error.in_file(brief.origin.file) from None
    if progress:
        progress(STEPS, STEPS)
    return found
