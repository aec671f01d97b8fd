import csv
import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import answer, command
from tests.support.shared import ROOT
from tests.web.serving import HOSTILE_NAME, SERVING, TRAINING, until

pytestmark = pytest.mark.xdist_group("web")

REQUESTS = "Title\r\narrival_s;input_len;output_len\r\n0,5;30;3\r\n0;10;2\r\n".encode("utf-16")
SCHEDULE = b"0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n"


def saved(tmp_path, document):
    (path := tmp_path / "given.json").write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("scenario", [TRAINING, SERVING], ids=["training", "serving"])
@pytest.mark.parametrize(("route", "verb"), [("simulate", "run"), ("estimate", "estimate")])
def test_a_result_is_the_command_lines_to_the_byte(server, tmp_path, scenario, route, verb):
    printed = command(verb, saved(tmp_path, scenario), "--json").out
    assert server.client.post(f"/api/{route}", json=scenario).text == printed


@pytest.mark.parametrize("route", ["simulate", "estimate", "configurations", "jobs"])
def test_bad_input_gets_the_command_lines_message(server, tmp_path, route):
    bad = TRAINING | {"parallel": {"tp": 7}}
    bodies = {
        "configurations": {"name": "a", "scenario": bad},
        "jobs": {"kind": "run", "scenario": bad},
    }
    problem = server.refusal(f"/{route}", bodies.get(route, bad))
    path = saved(tmp_path, bad)
    assert command("run", path).err == f"{path}: {problem['detail']}\n"
    assert problem["key"] == "parallel.tp"


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/configurations", {"name": " ", "scenario": TRAINING}, "name: this is empty"),
        ("/configurations", {"scenario": TRAINING}, "name: this key is required"),
        ("/jobs", {"kind": "run", "scenari": {}}, "scenari: unknown key 'scenari'. Did you mean"),
        ("/jobs", {"kind": "swep"}, "kind: unknown kind 'swep'. Did you mean 'sweep'?"),
        ("/jobs", {"kind": "sweep", "scenario": TRAINING, "vary": {}}, "vary: nothing is varied"),
        ("/jobs", {"kind": "sweep", "scenario": TRAINING, "vary": ["modl=1,2"]}, "modl: unknown"),
        ("/simulate", [1], "[1] must be a mapping"),
        ("/simulate", None, "there is no body"),
    ],
)
def test_a_malformed_request_is_explained(server, path, body, message):
    assert server.refusal(path, body)["detail"].startswith(message)


def test_a_configuration_is_kept_as_given_and_its_runs_outlive_it(server):
    added = server.post("/configurations", {"name": HOSTILE_NAME, "scenario": TRAINING})
    path = f"/configurations/{added['id']}"
    assert (added["name"], added["scenario"]) == (HOSTILE_NAME, TRAINING)
    assert added in server.get("/configurations")
    run = server.played(kind="run", scenario=TRAINING, configuration=added["id"])

    assert server.ask("PATCH", path, {"name": "b"})["scenario"] == TRAINING
    changed = server.ask("PATCH", path, {"scenario": SERVING, "revision": 2})
    assert (changed["name"], changed["scenario"]) == ("b", SERVING)
    server.refusal(path, {"scenario": TRAINING, "revision": 2}, method="PATCH", status=409)
    assert server.get(path) == changed

    server.ask("DELETE", path)
    server.refusal(path, method="GET", status=404)
    assert server.get(f"/jobs/{run['id']}") == run | {"configuration": None}
    assert (run["name"], run["request"]["scenario"]) == (HOSTILE_NAME, TRAINING)


def test_a_run_keeps_what_the_command_line_writes(server, tmp_path):
    run = server.played(kind="run", scenario=SERVING, name=HOSTILE_NAME)
    trace, table = tmp_path / "t.pftrace.gz", tmp_path / "t.csv"
    result = answer("run", saved(tmp_path, SERVING), "--trace", trace, "--requests-csv", table)
    assert server.output(run, "result.json").json() == result
    assert server.output(run, "table.csv").content == table.read_bytes()
    kept = server.output(run, "trace.pftrace.gz").content
    assert gzip.decompress(kept) == gzip.decompress(trace.read_bytes())
    page = server.output(run, "report.html")
    assert "kelisimReport.draw" in page.text
    assert re.fullmatch(r'attachment; filename="[\w-]+\.html"', page.headers["content-disposition"])
    server.ask("DELETE", f"/jobs/{run['id']}")
    server.refusal(f"/jobs/{run['id']}/outputs/result.json", method="GET", status=404)


def test_a_sweep_is_the_command_lines_and_no_name_becomes_a_formula(server, tmp_path):
    vary = ["name='=1+1',b"]
    sweep = server.played(kind="sweep", scenario=TRAINING, vary=vary)
    expected = answer("sweep", saved(tmp_path, TRAINING), "--vary", *vary, "--jobs", 1)
    assert server.output(sweep, "result.json").json() == expected
    rows = csv.DictReader(io.StringIO(server.output(sweep, "table.csv").text))
    assert [row["name"] for row in rows] == ["'=1+1", "b"]
    problem = server.refusal("/jobs", {"kind": "compare", "runs": [sweep["id"]] * 2})
    assert problem["key"] == "runs"


def test_a_search_is_the_command_lines(server, tmp_path):
    only = ["cp=1", "pp=1", "zero_stage=0", "overlap=false", "recompute=none", "micro_batch=1"]
    search = server.played(kind="search", scenario=TRAINING, devices=2, only=only, top=2)
    options = [part for limit in only for part in ("--only", limit)]
    expected = answer(
        "search", saved(tmp_path, TRAINING), "--devices", 2, "--top", 2, "--jobs", 1, *options
    )
    assert server.output(search, "result.json").json() == expected


def test_a_lifetime_plan_is_the_command_lines(server, tmp_path):
    plan = {
        "format": 1,
        "system": {"device": "a100-80gb", "devices": 8},
        "duration": "2 days",
        "workloads": [{"name": "a", "scenario": TRAINING, "tokens": 1e9}],
    }
    life = server.played(kind="lifetime", plan=plan)
    assert server.output(life, "result.json").json() == answer("lifetime", saved(tmp_path, plan))
    assert {"report.html", "trace.pftrace.gz"} < set(life["outputs"])


def test_a_cancelled_job_frees_its_worker_and_estimates_go_on_meanwhile(server):
    running = [server.endless_run() for _ in range(2)]
    queued = server.post("/jobs", {"kind": "run", "scenario": TRAINING})
    assert server.post("/estimate", TRAINING)["total_s"] > 0
    assert server.get(f"/jobs/{queued['id']}")["state"] == "queued"
    server.refusal(f"/jobs/{queued['id']}/outputs/result.json", method="GET", status=409)
    for job in (queued, *running):
        server.post(f"/jobs/{job['id']}/cancel")
    until(lambda: not server.workers())
    assert {server.ended(job["id"])["state"] for job in (queued, *running)} == {"cancelled"}


@pytest.mark.parametrize(
    ("job", "key", "content"),
    [("inference", "requests", REQUESTS), ("training", "schedule", SCHEDULE)],
    ids=["trace", "schedule"],
)
def test_an_upload_is_read_as_a_file_and_travels_with_its_export(
    server, tmp_path, job, key, content
):
    path = server.upload("../my file (1).csv", content)
    scenario = {"model": "gpt2", "system": {"device": "h100-sxm"}, "parallel": {"pp": 2}}
    scenario[job] = {key: path}
    result = server.post("/simulate", scenario)
    assert result["scenario"][job][key] == path

    added = server.post("/configurations", {"name": HOSTILE_NAME, "scenario": scenario})
    exported = server.client.get(f"/api/configurations/{added['id']}/export").content
    zipfile.ZipFile(io.BytesIO(exported)).extractall(tmp_path)
    assert (tmp_path / path).read_bytes() == content
    assert answer("run", tmp_path / "scenario.yaml")["total_s"] == result["total_s"]
    again = server.post("/configurations/import", content=exported, params={"filename": "a.zip"})
    assert (again["name"], again["scenario"]) == (HOSTILE_NAME, scenario)


def test_a_zip_of_a_users_own_folder_brings_its_files(server):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as bundle:
        scenario = SERVING | {"inference": {"requests": "./logs/day.csv"}}
        bundle.writestr("job/scenario.yaml", json.dumps(scenario))
        bundle.writestr("job/logs/day.csv", "input_len,output_len\n5,2\n6,2\n7,2\n")
    params = {"filename": "job.zip"}
    added = server.post("/configurations/import", content=content.getvalue(), params=params)
    assert server.post("/simulate", added["scenario"])["requests"]["completed"] == 3
    cut = server.refusal("/configurations/import", content=content.getvalue()[:50], params=params)
    assert cut["detail"].startswith("job.zip: cannot be unpacked")


def test_a_scenario_file_is_imported_and_exported_with_its_comments(server):
    text = (ROOT / "examples" / "gpt3-175b.yaml").read_text()
    params = {"filename": "big.yaml"}
    added = server.post("/configurations/import", content=text.encode("utf-16"), params=params)
    assert (added["name"], added["yaml"]) == ("big", text)
    assert server.client.get(f"/api/configurations/{added['id']}/export").text.endswith(text)


def test_a_fault_in_an_upload_is_placed_by_its_own_path(server):
    path = server.upload("bad.csv", b"input_len,output_len\n5,x\n")
    problem = server.refusal("/estimate", SERVING | {"inference": {"requests": path}})
    assert problem["detail"].startswith(f"inference.requests: {path}: line 2")


def test_twenty_clients_at_once_lose_nothing(server):
    def client(number):
        scenario = TRAINING | {"training": {"seq_len": 8 * number}}
        added = server.post("/configurations", {"name": f"c{number}", "scenario": scenario})
        request = {"kind": "run", "scenario": scenario, "configuration": added["id"]}
        return added, server.post("/jobs", request | {"detail": "stage"})["id"]

    with ThreadPoolExecutor(20) as clients:
        done = list(clients.map(client, range(1, 21)))
    listed = server.get("/configurations")
    for number, (added, id) in enumerate(done, start=1):
        assert added in listed
        run = server.ended(id)
        assert run["name"] == f"c{number}"
        result = server.output(run, "result.json").json()
        assert result["scenario"]["training"]["seq_len"] == 8 * number


def test_the_manuals_script_runs(server):
    page = (ROOT / "docs" / "web.md").read_text(encoding="utf-8")
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert "http://127.0.0.1:8000" in script
    script = script.replace("http://127.0.0.1:8000", server.url)
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env={})
    assert ran.returncode == 0, ran.stderr
    assert "done" in ran.stdout
