"""A real `kelisim web`, on a port and a store of its own."""

import re
import subprocess
import sys
import time

import httpx
import psutil

PATIENCE_S = 120
NO_PERFETTO = "http://perfetto.invalid/"
"""No test may fall back on the public one."""

TRAINING = {
    "model": {"base": "gpt2", "layers": 2},
    "system": {"device": "a100-80gb"},
    "training": {"global_batch": 2},
}
SERVING = {
    "model": "gpt2",
    "system": {"device": "h100-sxm"},
    "inference": {"batch": 2, "input_len": 16, "output_len": 4},
}
ENDLESS = SERVING | {"inference": {"concurrency": 1, "count": 200_000, "output_len": 500}}
HOSTILE_NAME = "<script>alert(1)</script>'); --"


class Server:
    def __init__(self, store, *options, perfetto=NO_PERFETTO):
        self.store, self.options, self.port = store, ["--perfetto", perfetto, *options], 0
        self.log = store.with_suffix(".log")
        self.start()

    def start(self):
        """A second time, on the same port."""
        options = ["--port", self.port, "--store", self.store, *self.options]
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "kelisim", "web", *map(str, options)]
            self.process = subprocess.Popen(command, stderr=log)

        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"(http://127\.0\.0\.1:(\d+))/", self.log.read_text())

        self.url, self.port = until(address).groups()
        self.client = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False)

    def stop(self, *, kill=False):
        """Nothing that the server started may outlive it."""
        self.client.close()
        children = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill() if kill else self.process.terminate()
        self.process.wait(PATIENCE_S)
        until(lambda: not any(map(is_alive, children)))

    def workers(self):
        helpers = psutil.Process(self.process.pid).children()
        return [worker for helper in helpers for worker in helper.children() if is_alive(worker)]

    def ask(self, method, path, body=None, **more):
        response = self.client.request(method, f"/api{path}", json=body, **more)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path):
        return self.ask("GET", path)

    def post(self, path, body=None, **more):
        return self.ask("POST", path, body, **more)

    def refusal(self, path, body=None, *, method="POST", status=422, **more):
        response = self.client.request(method, f"/api{path}", json=body, **more)
        assert response.status_code == status, response.text
        return response.json()

    def upload(self, name, content):
        return self.post("/uploads", content=content, params={"filename": name})["path"]

    def job_when(self, id, condition):
        return until(lambda: condition(job := self.get(f"/jobs/{id}")) and job)

    def ended(self, id):
        return self.job_when(id, lambda job: job["state"] not in ("queued", "running"))

    def played(self, **request):
        job = self.ended(self.post("/jobs", request)["id"])
        assert job["state"] == "done", job["error"]
        return job

    def endless_run(self, **more):
        """It is under way when this returns."""
        id = self.post("/jobs", {"kind": "run", "scenario": ENDLESS, **more})["id"]
        return self.job_when(id, lambda job: job["progress"])

    def output(self, job, name):
        return self.client.get(f"/api/jobs/{job['id']}/outputs/{name}").raise_for_status()


def until(found):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := found()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.1)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
