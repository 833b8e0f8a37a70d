import re
import runpy
import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.commands import finish, start

ROOT = Path(__file__).resolve().parents[1]


def test_the_loop_of_ones_own_separates_the_anomalies(capsys):
    runpy.run_path(str(ROOT / "examples" / "own_loop.py"))
    normal, anomalous = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert normal < 15 and anomalous > 2 * normal


def borrow_dependencies(installed, site):
    """Link in what the package declares, and what that needs, and nothing else of this environment."""
    waiting, seen = [metadata.PathDistribution(installed)], set()
    while waiting:
        for need in map(Requirement, waiting.pop().requires or ()):
            if need.name in seen or (need.marker and not need.marker.evaluate({"extra": ""})):
                continue
            seen.add(need.name)
            waiting.append(found := metadata.distribution(need.name))
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(found.locate_file(top))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, source):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    pytest.importorskip("scikit_build_core")
    pip, target = [sys.executable, "-m", "pip"], f"git+{ROOT.as_uri()}"
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        finish(start(*pip, "wheel", *options, "--wheel-dir", tmp_path, ROOT, env={"OCGNN_CUDA": "OFF"}))
        (target,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    finish(start(*pip, "install", *options, "--target", site, target, env={"OCGNN_CUDA": "OFF"}))
    borrow_dependencies(next(site.glob("*.dist-info")), site)

    python = tmp_path / "env" / "bin" / "python"
    where = subprocess.check_output(
        [python, "-c", "import ocgnn_scale.kernels as k; print(k.__file__)"], cwd=tmp_path
    )
    assert Path(where.decode().strip()).is_relative_to(site)
    no_compiler = {"PATH": str(python.parent)}
    assert (
        "AUROC"
        in finish(
            start(
                python,
                site / "bin" / "ocgnn-scale",
                "train",
                "--dataset",
                "demo",
                cwd=tmp_path,
                env=no_compiler,
            )
        ).out
    )
