import runpy
import subprocess
import sys

import pytest

from tests.support.shared import ROOT

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```console" in page.read_text(encoding="utf-8")
]


def rebuild(*arguments):
    script = ROOT / "docs" / "rebuild.py"
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_what_its_commands_print(page):
    checked = rebuild("--check", page)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_only_the_output_of_our_own_commands_is_rewritten(tmp_path):
    kept = "Text.\n```console\n$ make demo\nkept\n$ kelisim list \\\n  modles\n"
    page = tmp_path / "page.md"
    page.write_text(f"{kept}old\n```\n")
    assert rebuild("--check", page).returncode == 1
    assert rebuild(page).returncode == 0
    assert page.read_text() == f"{kept}unknown kind 'modles'. Did you mean 'models'?\n```\n"


def test_the_scenario_reference_describes_every_key():
    reference = runpy.run_path(ROOT / "docs" / "reference.py")
    page = reference["PAGE"].read_text(encoding="utf-8")
    assert page == reference["page"](), "run python docs/reference.py"
    assert not [line for line in page.splitlines() if line.endswith("|  |")]
