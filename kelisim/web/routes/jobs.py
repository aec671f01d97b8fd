"""Runs and studies, which are played in the background and kept."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Request, Response
from starlette.concurrency import run_in_threadpool

from kelisim.export.figure_names import named, shown
from kelisim.export.report.page import page_of
from kelisim.web.messages import Job, NewJob
from kelisim.web.routes.common import Id, Served, download, gives_files
from kelisim.web.service import Service
from kelisim.web.store import Row
from kelisim.web.tasks import REPORT

router = APIRouter(prefix="/api/jobs", tags=["jobs"])

_Output = Literal["result.json", "report.html", "trace.pftrace.gz", "table.csv"]
_PAGE = "report.html"
_TRAINING_HEADLINE = {"total_s": "Step time", "tokens_per_s": "Throughput", "mfu": "MFU"}
_SERVING_HEADLINE = {
    "latency_mean_s": "Latency",
    "output_tokens_per_s": "Output",
    "ttft_mean_s": "First token",
}


@router.get("", response_model=list[Job])
def list_jobs(service: Served) -> list[Row]:
    """Oldest first."""
    return [_shown(job, service) for job in service.store.jobs()]


@router.post("", status_code=202, response_model=Job)
async def start_job(
    asked: Annotated[NewJob, Body(discriminator="kind")], service: Served, request: Request
) -> Row:
    """Queue a job. Its arguments are those of the command of the same name."""
    return await run_in_threadpool(get_job, await service.start_job(asked, request), service)


@router.get("/{id:int}", response_model=Job)
def get_job(id: Id, service: Served) -> Row:
    return _shown(service.store.job(id), service)


@router.post("/{id:int}/cancel", response_model=Job)
def cancel_job(id: Id, service: Served) -> Row:
    """A job that has ended stays as it is."""
    service.cancel_job(id)
    return get_job(id, service)


@router.delete("/{id:int}", status_code=204)
def delete_job(id: Id, service: Served) -> None:
    """With its outputs. If it is running, it is stopped."""
    service.cancel_job(id)
    service.store.delete_job(id)


@router.get("/{id:int}/outputs/{name}", **gives_files(".json", ".html", ".gz", ".csv"))
def get_output(id: Id, name: _Output, service: Served) -> Response:
    """One of a finished job's `outputs`. `result.json` is what the command's `--json` prints."""
    content = service.store.output(id, REPORT if name == _PAGE else name)
    if name == _PAGE:
        content = page_of(json.loads(content)).encode()
    return download(content, f"{service.store.job(id)['name']}-{id}", name[name.index(".") :])


def _shown(job: Row, service: Service) -> Row:
    news = service.news_of(job["id"]) if job["state"] == "running" else None
    return job | {
        "progress": news and news._asdict(),
        "headline": _headline(job["figures"] or {}),
        "outputs": [_PAGE if name == REPORT else name for name in job["outputs"]],
    }


def _headline(figures: dict[str, Any]) -> dict[str, str]:
    labels = _SERVING_HEADLINE if "output_tokens_per_s" in figures else _TRAINING_HEADLINE
    headline = {
        label: shown(key, figures[key]) + f" {named(key).unit}" * key.endswith("_per_s")
        for key, label in labels.items()
        if key in figures
    }
    return headline | ({} if figures.get("fits", True) else {"Memory": "Does not fit"})
