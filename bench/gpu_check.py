"""Prove and time the GPU kernels: `make gpu-check`, in under eight minutes and with no network or install.

It builds the CUDA library, runs the GPU tests, takes the timings of `gpu_timing.py`, and writes a JSON file.
Each stage is a process of its own with a time limit, and the file is written after each, so that a fault in
one costs no other's results. `--rehearse` goes through the stages on the CPU, at a size that measures
nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
TESTS = ("tests/kernels", "tests/training/test_placement.py")
PYTEST = (sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
DEADLINE = time.monotonic() + 465

Result = dict[str, Any]


def build(folder: Path, rehearse: bool) -> Result:
    """With nvcc alone, since a machine that has it need not have CMake."""
    library = folder / "libocgnn_cuda.so"
    flags = "-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC", f"-arch={'sm_90' if rehearse else 'native'}"
    status, log = run("nvcc", *flags, "-o", library, "kernels/csrc/aggregate_distance.cu", seconds=60)
    os.environ["OCGNN_CUDA_LIBRARY"] = str(library)
    return {"ok": status == 0, "log": log}


def test(folder: Path, rehearse: bool) -> Result:
    """Most of the time goes to compiling kernels, so the tests are dealt out to several processes."""
    chosen = ("-m", "not gpu", "-k", "histogram_counts and torch") if rehearse else ("-m", "gpu")
    status, log = run(*PYTEST, "--collect-only", *chosen, *TESTS, seconds=60)
    if status:
        return {"ok": False, "log": log[-4000:]}
    names = [line for line in log.splitlines() if line.startswith("tests/") and "::" in line]
    shares = min(8, len(os.sched_getaffinity(0)), len(names))
    reports = [folder / f"tests-{share}.xml" for share in range(shares)]

    def run_share(share: int) -> tuple[int, str]:
        arguments = f"--junitxml={reports[share]}", *names[share::shares]
        return run(*PYTEST, *arguments, seconds=240, OMP_NUM_THREADS="2", NUMBA_NUM_THREADS="2")

    with ThreadPoolExecutor(shares) as pool:
        outcomes = list(pool.map(run_share, range(shares)))
    cases = [
        case for report in reports if report.exists() for case in ElementTree.parse(report).iter("testcase")
    ]
    passed = sum(all(case.find(tag) is None for tag in ("failure", "error", "skipped")) for case in cases)
    logs = [log[-20_000:] for status, log in outcomes if status]
    return {
        "ok": passed == len(names) and not logs,
        "tests": len(names),
        "passed": passed,
        "log": "\n".join(logs),
    }


def measure(folder: Path, rehearse: bool) -> Result:
    """What was measured before a crash or the deadline is kept. A peer's error is only recorded."""
    rows = folder / "timings.jsonl"
    rows.touch()
    status, log = run(sys.executable, "-m", "bench.gpu_timing", rows, *["--rehearse"] * rehearse, seconds=465)
    timings = [json.loads(line) for line in rows.read_text().splitlines()]
    ok = status == 0 and all(row.get("by", "").startswith("PyG") for row in timings if "error" in row)
    return {"ok": ok, "timings": timings, "log": log[-4000:] if status else ""}


def run(*command: object, seconds: float, **variables: str) -> tuple[int, str]:
    """The exit status and the output."""
    limit = max(min(seconds, DEADLINE - time.monotonic()), 1)
    try:
        done = subprocess.run(
            list(map(str, command)),
            cwd=ROOT,
            env=os.environ | variables,
            timeout=limit,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except subprocess.TimeoutExpired as late:
        return 124, f"{(late.output or b'').decode(errors='replace')}\nstopped after {limit:.0f} s"
    except OSError as error:
        return 127, str(error)
    return done.returncode, done.stdout.decode(errors="replace")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, help="default: bench/results/gpu.json, or nowhere for a rehearsal"
    )
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not options.rehearse and run(sys.executable, "-c", "import torch; torch.cuda.init()", seconds=60)[0]:
        parser.exit(2, "torch finds no CUDA device; --rehearse tries the stages on the CPU\n")

    results: Result = {}
    with tempfile.TemporaryDirectory() as name:
        out = options.out or (Path(name) if options.rehearse else ROOT / "bench" / "results") / "gpu.json"
        out.parent.mkdir(parents=True, exist_ok=True)
        for stage in (build, test, measure):
            began = time.monotonic()
            result = stage(Path(name), options.rehearse)
            results[stage.__name__] = result | {"seconds": round(time.monotonic() - began, 1)}
            out.write_text(json.dumps({"rehearsal": options.rehearse, **results}, indent=2) + "\n")
            print(result["log"][-3000:], *map(json.dumps, result.get("timings", ())), sep="\n", flush=True)
    for name, result in results.items():
        print(f"{name}: {'ok' if result['ok'] else 'FAILED'} in {result['seconds']} s")
    return int(not all(result["ok"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
