"""The `ocgnn-scale` command. Each subcommand imports what it needs when it runs, so `--help` is instant."""

import atexit
import gc
import os
import resource
import sys

import typer

from ocgnn_scale import progress
from ocgnn_scale.cli.backtest import backtest
from ocgnn_scale.cli.bench import bench
from ocgnn_scale.cli.demo import demo
from ocgnn_scale.cli.doctor import doctor
from ocgnn_scale.cli.evaluate import evaluate
from ocgnn_scale.cli.explain import explain
from ocgnn_scale.cli.flags import StrictCommand
from ocgnn_scale.cli.prepare import prepare
from ocgnn_scale.cli.score import embed, score
from ocgnn_scale.cli.train import train
from ocgnn_scale.errors import InputError, RankError, TrainingError
from ocgnn_scale.system.allocator import keep_freed_memory
from ocgnn_scale.system.signals import exit_on_signal

app = typer.Typer(
    help="Find anomalous nodes in large graphs with a one-class graph neural network.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, score, embed, explain, evaluate, backtest, prepare, demo, bench, doctor):
    app.command(cls=StrictCommand)(command)


def main() -> None:
    """Run the command. What a user can act on becomes one line on stderr, and exit status 1."""
    # Arrow's own allocator reserves a gibibyte at once, which counts against a ulimit.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if resource.getrlimit(resource.RLIMIT_DATA)[0] != resource.RLIM_INFINITY:  # and DuckDB's never unmaps
        os.environ.setdefault("DUCKDB_JE_MALLOC_CONF", "retain:false")
    # A full collection walks every object of torch and Numba, and importing or compiling sets off a dozen.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)  # the interpreter's exit would make several more
    keep_freed_memory()
    rank = int(os.environ.get("RANK", 0))
    has_peers = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_WORLD_SIZE" in os.environ
    progress.show(rank == 0)
    try:
        with exit_on_signal():
            # Standing alone, typer prints a wrong flag's error itself, which every rank would do.
            sys.exit(app(prog_name="ocgnn-scale", standalone_mode=not has_peers) or 0)
    except Exception as error:
        message = _one_line(error)
        if message is None:
            raise
        line = f"error{f' on rank {rank}' if rank else ''}: {' '.join(message.splitlines())}"
        if has_peers:
            from ocgnn_scale.system.membership import print_once

            print_once(line, None if isinstance(error, RankError) else message)
        else:
            print(line, file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))


def _one_line(error: Exception) -> str | None:
    """None for a fault of the program, whose traceback is worth having."""
    if isinstance(error, InputError | TrainingError | RankError):
        return str(error)
    if hasattr(error, "format_message"):  # a wrong flag; typer does not export the class
        return str(error.format_message())
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if (
        isinstance(error, MemoryError)
        or "can't allocate memory" in str(error)
        or "out of memory" in str(error)
    ):
        return f"out of memory; lower --batch-size, --fanout, --hidden or OCGNN_MEMORY_GIB ({error})"
    from ocgnn_scale.kernels import BackendError

    return str(error) if isinstance(error, BackendError) else None
