"""Runs our commands and examples in the manual's console blocks, and rewrites their output.

python docs/rebuild.py [--check] [PAGE.md ...]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

_BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.DOTALL | re.MULTILINE)
_COMMAND_AND_OUTPUT = re.compile(
    r"^\$ ((?:kelisim |python examples/)(?:.*\\\n)*.*)\n(?:(?!\$ ).*\n)*", re.MULTILINE
)
_INPUT_FOLDERS = ("examples", "traces")
_PROGRESS_BAR = "━"


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def rebuilt(text: str) -> str:
    """A page's commands share a scratch folder, so one may read what another wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        for folder in _INPUT_FOLDERS:
            if (ROOT / folder).is_dir():
                shutil.copytree(ROOT / folder, Path(scratch, folder))

        def replayed(match: re.Match[str]) -> str:
            return f"$ {match[1]}\n{_output(match[1], scratch)}"

        return _BLOCK.sub(lambda block: _COMMAND_AND_OUTPUT.sub(replayed, block[0]), text)


def _output(command: str, folder: str) -> str:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "COLUMNS": "80", "PYTHONUTF8": "1"}
    ran = subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, encoding="utf-8"
    )
    if "Traceback" in ran.stderr:
        raise RuntimeError(f"{command} crashed:\n{ran.stderr}")
    notes = [line for line in ran.stderr.splitlines() if _PROGRESS_BAR not in line]
    return "".join(f"{line}\n" for line in (*ran.stdout.splitlines(), *notes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="Default: the README and docs/.")
    parser.add_argument("--check", action="store_true", help="Write nothing; exit 1 if stale.")
    options = parser.parse_args()
    stale = False
    for page in options.pages or pages():
        text = page.read_text(encoding="utf-8")
        if (fresh := rebuilt(text)) == text:
            continue
        stale = True
        if options.check:
            print(f"{page} is out of date. Run python docs/rebuild.py.")
        else:
            page.write_text(fresh, encoding="utf-8")
            print(f"Rewrote {page}.")
    return int(stale and options.check)


if __name__ == "__main__":
    sys.exit(main())
