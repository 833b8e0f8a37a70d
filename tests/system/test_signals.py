import signal
import subprocess
import sys

import pytest

from ocgnn_scale.system import scratch
from tests.commands import finish, start

# The command's own entry point, with one more subcommand that keeps busy in a temporary folder.
PROGRAM = """
import hashlib, sys, time
from ocgnn_scale import cli
from ocgnn_scale.system import scratch, signals

signals._GRACE_SECONDS = 0.5

@cli.app.command()
def busy(kind: str):
    if kind == "duckdb":
        import duckdb
    with scratch.temporary_folder() as folder:
        (folder / "copy.csv").write_text("the user's data")
        print("busy", flush=True)
        if kind == "duckdb":
            duckdb.sql("SELECT sum(hash(range)) FROM range(100_000_000_000)").fetchall()
        elif kind == "native":
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # never returns to Python
        time.sleep(600)

cli.main()
"""


def busy(folder, kind, hangup=signal.SIG_DFL):
    options = {"env": {"TMPDIR": str(folder)}, "preexec_fn": lambda: signal.signal(signal.SIGHUP, hangup)}
    process = start(sys.executable, "-c", PROGRAM, "busy", kind, **options)
    assert process.stdout.readline() == "busy\n" and any(folder.glob("*/copy.csv"))
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.1)
    return process


@pytest.mark.parametrize(
    ("kind", "signum"),
    [
        ("python", signal.SIGINT),
        ("python", signal.SIGHUP),
        ("duckdb", signal.SIGINT),
        ("duckdb", signal.SIGTERM),
        ("native", signal.SIGTERM),
    ],
)
def test_a_signal_ends_a_command_without_a_traceback_or_a_copy_of_the_data(tmp_path, kind, signum):
    process = busy(tmp_path, kind)
    process.send_signal(signum)
    assert finish(process, status=128 + signum, timeout=60).err == ""
    assert not any(tmp_path.iterdir())


def test_nohup_is_respected(tmp_path):
    process = busy(tmp_path, "python", hangup=signal.SIG_IGN)
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGTERM)
    finish(process, status=128 + signal.SIGTERM)


def test_a_killed_commands_folder_is_cleared_by_the_next_and_a_living_ones_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    process = busy(tmp_path, "python")
    with scratch.temporary_folder():
        assert any(tmp_path.glob("*/copy.csv"))
    process.kill()
    process.communicate()
    with scratch.temporary_folder():
        assert not any(tmp_path.glob("*/copy.csv"))
