"""Outside tools. `.ci/run` installs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".venv/tools"


def missing(name):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")


def tool(name):
    return shutil.which(name, path=TOOLS / "bin") or shutil.which(name) or missing(name)


def run(name, *arguments, **options):
    """The output of a tool that must succeed."""
    done = subprocess.run(
        [tool(name), *map(str, arguments)], capture_output=True, text=True, timeout=60, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
