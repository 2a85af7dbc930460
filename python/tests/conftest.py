import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import datafusion_paimon as paimon

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which has a copy of the examples."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def lake(folder):
    lake = paimon.connect(folder / "warehouse")
    lake.sql(
        "CREATE TABLE stock (id BIGINT PRIMARY KEY, item STRING); INSERT INTO stock VALUES (1, 'nut'), (2, 'bolt')"
    )
    return lake


@pytest.fixture
def program():
    """Starts another interpreter, in which `lake` is a connection to the test's warehouse."""
    started = []

    def start(text):
        text = "import datafusion_paimon as paimon\nlake = paimon.connect('warehouse')\n" + textwrap.dedent(text)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-u", "-c", text], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
