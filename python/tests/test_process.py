"""Ctrl-C, forks, and the command that the wheel installs."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from test_sync import EVENTS, MIRROR

import datafusion_paimon as paimon

ENDLESS = "FROM generate_series(1, 1000000000000)"
COMMAND = Path(sys.executable).with_name("paimon-cli")


def interrupt(process):
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    return process.communicate(timeout=120)


@pytest.mark.parametrize(
    "call",
    [
        f"lake.sql('SELECT sum(value % 2) {ENDLESS}')",
        f"lake.sql('INSERT INTO stock SELECT value, NULL {ENDLESS}')",
        f"list(lake.stream('SELECT sum(value % 2) {ENDLESS}'))",
        f"pyarrow.table(lake.stream('SELECT sum(value % 2) {ENDLESS}'))",
        "list(lake.table('stock').follow())",
    ],
)
def test_ctrl_c_cancels_and_the_connection_goes_on(lake, program, call):
    files = set(Path("warehouse").rglob("*.parquet"))
    process = program(f"""
        import pyarrow
        try:
            print("started")
            {call}
        except (KeyboardInterrupt, pyarrow.ArrowInvalid) as error:
            assert "KeyboardInterrupt" in repr(error)
            print(len(lake.sql("FROM stock")))
    """)
    assert process.stdout.readline() == "started\n"
    assert interrupt(process) == ("2\n", "")
    assert set(Path("warehouse").rglob("*.parquet")) == files


def test_ctrl_c_commits_a_sync_and_ends_its_script(lake, program):
    script = f"""{EVENTS}; SET 'execution.runtime-mode' = 'streaming'; SET 'execution.checkpointing.interval' = '1 h';
        {MIRROR}; DROP TABLE stock"""
    process = program(f"lake.sql({script!r})")
    while lake.sql("SELECT count(*) FROM sys.syncs").rows() != [(2,)]:
        assert process.poll() is None
    assert interrupt(process)[1].endswith("KeyboardInterrupt\n")
    assert [len(lake.sql(f"FROM {table}")) for table in ["shop.orders", "stock"]] == [3, 2]


def test_a_forked_process_is_refused_rather_than_stuck(program):
    process = program("""
        import os
        if os.fork() == 0:
            lake.sql("SELECT 1")
        os.wait()
    """)
    assert "UnsupportedError: this process was forked" in process.communicate(timeout=120)[1]


def test_the_command_runs_the_shell_and_gives_its_status():
    def run(*arguments, text=None):
        done = subprocess.run([COMMAND, *arguments], input=text, capture_output=True, text=True)
        return done.returncode, done.stdout

    assert "| 104 | tea bag | 50000 " in run("-f", "examples/tour.sql")[1]
    assert run("-q", "--format", "csv", text="SELECT count(*) n FROM shop.orders;") == (0, "n\n3\n")
    assert run("--version") == (0, f"paimon-cli {paimon.__version__}\n")
    assert [run("-c", "nonsense")[0], run("--nonsense")[0]] == [1, 2]


def test_ctrl_c_ends_the_command_without_a_traceback():
    arguments = [COMMAND, "-q", "--format", "csv", "-c", "SELECT 1 a", f"SELECT sum(value % 2) {ENDLESS}"]
    with subprocess.Popen(arguments, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "a\n"
        assert (interrupt(process)[1], process.returncode) == ("Cancelled\n", 130)


def test_the_stubs_match_the_extension_module():
    stubtest = [sys.executable, "-m", "mypy.stubtest", "datafusion_paimon._native", "--mypy-config-file", "mypy.ini"]
    Path("mypy.ini").write_text("[mypy]\nignore_missing_imports = True\n")
    done = subprocess.run(stubtest, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert Path(paimon.__file__).with_name("py.typed").exists()
