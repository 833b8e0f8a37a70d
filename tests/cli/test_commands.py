import csv
import json
import resource
import sys
from functools import partial

import numpy as np
import pytest
import torch
import typer
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score
from torch.distributed.run import get_args_parser

from ocgnn_scale import OCGNN, cli, load_dataset
from tests.commands import COMMAND, finish, read_metrics, read_scores, run_here, start

QUICK = ["train", "--dataset", "demo", "--steps", 20]
RESULTS = ["config.json", "metrics.json", "model.safetensors", "report.html", "scores.csv"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(run_here, capsys)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_run_writes_its_folder_and_its_metrics_follow_from_its_scores(run, tmp_path, recipe):
    labels, folder = load_dataset("demo").y, tmp_path / "out"
    normals = np.flatnonzero(labels == 0)[::4]
    np.savetxt("normals.txt", normals, "%d")
    done = run(*QUICK, "--recipe", recipe, "--normals", "normals.txt", "--out", folder, "--json")
    assert (
        done.status == 0
        and "known normals" in done.err
        and "undirected" in done.err
        and "transductive" in done.err
    )
    assert listing(folder) == RESULTS

    rows = list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))
    node, score, flagged = (np.array([float(row[name]) for row in rows]) for name in list(rows[0])[:3])
    assert list(rows[0])[:3] == ["node", "score", "flagged"]
    assert sorted(node) == list(range(len(labels))) and (np.diff(score) <= 0).all()
    test, metrics = ~np.isin(node, normals), json.loads(done.out)
    truth = labels[node.astype(int)][test]
    assert metrics["auroc"] == pytest.approx(roc_auc_score(truth, score[test]))
    assert metrics["average_precision"] == pytest.approx(average_precision_score(truth, score[test]))
    assert metrics["precision"] == pytest.approx(precision_score(truth, flagged[test]))
    assert metrics["recall"] == pytest.approx(recall_score(truth, flagged[test]))
    assert metrics["steps"] == 20 and metrics["resumed_from_step"] == 0 and metrics["sampled_edges"] > 0
    assert metrics == read_metrics(folder) | {"out": str(folder)}


def test_prepare_train_score_and_embed_agree_with_the_api(run, tmp_path):
    (tmp_path / "nodes.txt").write_text("7\n3\n")
    for command in (
        "prepare --dataset demo --out store",
        "train --dataset store --steps 20 --out run",
        "score run --dataset demo --out all.csv",
        "score run --dataset store --nodes nodes.txt --out two.csv",
        "embed run --dataset demo --out z.npy",
    ):
        assert run(*command.split()).status == 0
    assert (tmp_path / "all.csv").read_text() == (tmp_path / "run" / "scores.csv").read_text()
    np.testing.assert_allclose(
        read_scores(tmp_path / "two.csv"), read_scores(tmp_path / "all.csv")[[3, 7]], 1e-3
    )
    assert np.array_equal(np.load("z.npy"), OCGNN.load("run").embed(load_dataset("demo")))


@pytest.mark.parametrize(
    "flags",
    [
        "--objective classify",
        "--objective similarity --node-vectors",
        "--inductive --directed",
        "--hide-labels",
    ],
)
def test_every_kind_of_run_writes_the_same_files(run, tmp_path, flags):
    assert run(*QUICK, *flags.split(), "--out", "run").status == 0
    assert listing(tmp_path / "run") == RESULTS


def test_flags_override_the_toml_file(run, tmp_path):
    (tmp_path / "run.toml").write_text("fanout = [3]\nembedding-dim = 5\nepochs = 9\nhidden = 6\n")
    assert run(*QUICK, "--config", "run.toml", "--hidden", 7, "--out", "run").status == 0
    found = OCGNN.load("run")
    assert (found.fanout, found.embedding_dim, found.hidden, found.steps) == ((3,), 5, 7, 20)


def test_a_finished_run_is_never_overwritten_unasked(run, tmp_path):
    scores = tmp_path / "runs" / "demo" / "scores.csv"
    assert run(*QUICK).status == 0
    first = scores.read_text()
    assert run(*QUICK, "--seed", 1).status == 0 and listing(tmp_path / "runs") == ["demo", "demo-2"]
    again = [*QUICK, "--seed", 2, "--out", "runs/demo"]
    assert "already holds a finished run" in run(*again).err
    assert "made with seed 0, not 2" in run(*again, "--resume").err
    assert run(*again, "--overwrite", "--lr", 1e9).status == 1
    assert scores.read_text() == first and listing(scores.parent) == RESULTS
    assert run(*again, "--overwrite").status == 0 and scores.read_text() != first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --dataset edge.npz", "edge.npz"),
        ("train --dataset nan.npz", "nan.npz"),
        ("train --dataset inf.npz", "inf.npz"),
        ("train --dataset cut.npz", "cut.npz"),
        ("train --dataset anomalous.npz", "anomalous.npz: there are no normal nodes"),
        ("train --dataset demo --normal-class 9", "demo: no node has class 9"),
        ("train --dataset demo --normals absent.txt", "absent.txt"),
        ("train --dataset demo --config absent.toml", "absent.toml: No such file"),
        ("train --dataset demo --fanout 15,x", "fanout is '15,x'"),
        ("train --dataset demo --lr 1e9", "diverged"),
        ("train --dataset demo --device cuda:99", "cuda:99 is needed"),
        ("train", "either --dataset or --edges"),
        (
            "score model --dataset good.npz --out s.csv",
            "good.npz: the graph has 2 features, but the model takes 16",
        ),
        ("score . --dataset demo --out s.csv", "holds no model"),
        ("score model --dataset demo --out s.xlsx", "s.xlsx"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_nothing(run, tmp_path, arguments, message):
    good = {"x": np.ones((3, 2)), "edge_index": [[0, 1], [1, 2]]}
    faults = {"edge": {"edge_index": [[0, 1], [1, 3]]}, "anomalous": {"y": [1, 1, 1]}, "good": {}}
    faults |= {str(value): {"x": np.full((3, 2), value)} for value in (np.nan, np.inf)}
    for name, fault in faults.items():
        np.savez(name, **good | fault)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:300])
    OCGNN(recipe="paper", steps=1).fit(load_dataset("demo")).save("model")
    before = listing(tmp_path)

    failed = run(*arguments.split())
    assert failed.status == 1 and failed.out == ""
    assert failed.err.splitlines()[-1].startswith("error: ") and message in failed.err.splitlines()[-1]
    assert listing(tmp_path) == before


def test_torchrun_passes_every_flag_through():
    commands = typer.main.get_command(cli.app).commands.values()
    flags = {
        flag for command in commands for option in command.params for flag in option.opts if flag[0] == "-"
    }
    assert "--fanout" in flags
    for flag in flags:
        parsed = get_args_parser().parse_args(["-m", "ocgnn_scale", "train", flag, "1"])
        assert parsed.training_script_args == ["train", flag, "1"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["train", "--help"], {"torch", "numpy"}),
        (QUICK, {"duckdb", "ogb", "matplotlib", "torch_geometric", "torch._dynamo"}),
        ([*QUICK, "--hide-labels"], {"pandas", "sklearn"}),  # with nothing known, there are no trees to grow
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(tmp_path, arguments, unwanted):
    program = (
        "import atexit, sys, ocgnn_scale.cli as c; atexit.register(lambda: print(*sys.modules)); c.main()"
    )
    imported = set(finish(start(sys.executable, "-c", program, *arguments, cwd=tmp_path)).out.split())
    assert "typer" in imported and not imported & unwanted


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_it_runs_on_every_benchmark_graph(run, shared_data, recipe):
    graphs = sorted(shared_data.glob("*.npz"))
    assert graphs
    for path in graphs:
        done = run("train", "--dataset", path, "--recipe", recipe, "--steps", 10, "--json")
        assert done.status == 0 and 0 < json.loads(done.out)["auroc"] <= 1, (path, done.err)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("beyond_torch", [False, True], ids=["one_gib", "640_mib_beyond_torch"])
def test_two_hundred_thousand_nodes_are_fitted_and_scored_within_a_cap(tmp_path, request, beyond_torch):
    cap = 1 << 30
    if beyond_torch:
        status = finish(start(sys.executable, "-c", "import torch; print(open('/proc/self/status').read())"))
        cap = (int(status.out.split("VmData:")[1].split()[0]) << 10) + (640 << 20)
    elif torch.version.cuda:  # `.ci/pyg` runs this case on a CPU build
        reason = "importing a CUDA build of torch takes 690 MiB of the cap"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    job = [
        "train",
        "--dataset",
        "synthetic:200000,1000000,32",
        "--batch-size",
        256,
        "--steps",
        50,
        "--out",
        tmp_path,
    ]
    finish(start(*COMMAND, *job, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))))
    assert len(read_scores(tmp_path / "scores.csv")) == 200_000
