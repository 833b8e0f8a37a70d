"""`ocgnn-scale bench`."""

import json
from typing import Annotated, Any

from typer import Option

from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.known import Known
from ocgnn_scale.cli.source import Source
from ocgnn_scale.errors import InputError
from ocgnn_scale.settings import Settings

_MAX_SECONDS = 3600


@expand_flags
def bench(
    source: Source,
    known: Known,
    settings: Settings,
    seconds: Annotated[float, Option(help="How long to train, unless --steps or --epochs says.")] = 2.0,
    training_only: Annotated[bool, Option("--training-only", help="Skip scoring and the kernels.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure training, scoring and each kernel on this machine. It takes the flags of train."""
    if not 0 < seconds <= _MAX_SECONDS:
        raise InputError(f"--seconds is {seconds}, but must be above 0 and at most {_MAX_SECONDS:,}")
    from ocgnn_scale.benchmark.throughput import benchmark
    from ocgnn_scale.ranks import join_ranks

    with join_ranks(settings.device) as ranks:
        graph = source.load_shared(ranks, settings.directed, entity=settings.entity)
        roles = known.protocol(graph, source, settings).roles
        found = benchmark(settings, graph, roles, ranks=ranks, seconds=seconds, training_only=training_only)
        if ranks.rank == 0:
            print(
                json.dumps(found)
                if as_json
                else "\n".join(_run_lines(source.name, found) + _kernel_lines(found))
            )


def _run_lines(name: str, found: dict[str, Any]) -> list[str]:
    settings, step, phases = found["settings"], found["step_seconds"], found["phase_seconds"]
    rows = {
        "Seeds a second": f"{found['seeds_per_second']:,.0f}",
        "Sampled edges a second": f"{found['sampled_edges_per_second']:,.0f}",
        "Step": f"{1e3 * step:,.2f} ms, the mean of {found['steps']:,}",
        **{f"  {phase.replace('_', ' ')}": f"{1e3 * taken:,.2f} ms" for phase, taken in phases.items()},
        "Preparing": f"{found['prepare_seconds']:,.3f} s",
        **({"Scoring every node": f"{found['score_seconds']:,.3f} s"} if "score_seconds" in found else {}),
        **{f"Peak memory, {kind}": f"{size:,.2f} GiB" for kind, size in found["peak_memory_gib"].items()},
    }
    fanout, device = ",".join(map(str, settings["fanout"])), found["device"]
    return [
        "{name}: {nodes:,} nodes, {edges:,} edges, {features:,} features".format(name=name, **found["graph"]),
        "{encoder}, fan-out {hops}, hidden {hidden}, batch {batch_size:,}, {precision}, "
        "precompute {precompute}".format(hops=fanout, **settings),
        f"{found['backend']} back end on {found['machine']['processor'] if device == 'cpu' else device}; "
        f"ranks: {found['ranks']}, threads a rank: {found['threads']}",
        "",
        *(f"{label:<26}{value}" for label, value in rows.items()),
    ]


def _kernel_lines(found: dict[str, Any]) -> list[str]:
    if "kernels" not in found:
        return []
    lines = [
        "",
        "On {kernel_device}, a rank streams {streaming:,.1f} GB/s, and gathers random rows of {row_bytes:,} "
        "bytes at {gather:,.1f} GB/s.".format(**found, **found["bandwidth"]),
        "A kernel's ceiling is a loop that only reads the same rows, some of which a cache may hold.",
        "",
        f"{'Kernel':<22}{'ms':>9}{'GB/s':>9}{'Ceiling':>9}{'Share':>7}",
    ]
    for op, seconds, rate, ceiling in map(dict.values, found["kernels"]):
        share = f"{rate / ceiling:.0%}" if ceiling else "-"
        lines.append(f"{op:<22}{1e3 * seconds:>9.3f}{rate:>9.2f}{ceiling:>9.2f}{share:>7}")
    return lines
