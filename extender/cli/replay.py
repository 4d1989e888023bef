"""`fastfit replay`."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument, Option

from extender.cli.options import Format, Output
from extender.model.errors import InvalidInputError, quoted

if TYPE_CHECKING:
    from extender.replay.experiment import Run
    from extender.replay.trace import Trace

_SEEDS = 3

_Results = dict[str, dict[str, list["Run"]]]


def replay(
    trace: Annotated[
        Path | None, Argument(help="A pod list in CSV, or a folder of them. Default: a generated trace.")
    ] = None,
    nodes: Annotated[
        Path | None, Option(help="The node list. Default: the one beside the pod list.", metavar="FILE")
    ] = None,
    policy: Annotated[
        list[str] | None, Option(help="May be repeated. Default: every policy.", metavar="NAME")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs to average over.", metavar="N")] = _SEEDS,
    churn: Annotated[bool, Option("--churn", help="Let pods leave, and measure the steady state.")] = False,
    moves: Annotated[bool, Option("--moves", help="Move pods for one that fits nowhere.")] = False,
    plot: Annotated[Path | None, Option(help="Write an SVG plot here.", metavar="FILE")] = None,
    jobs: Annotated[
        Path | None, Option(help="Run this trace of jobs through the queue instead.", metavar="FILE")
    ] = None,
    node_count: Annotated[
        int | None, Option(min=1, max=10_000, help="With --jobs: how many nodes of 8 cards.", metavar="N")
    ] = None,
    config: Annotated[
        Path | None, Option(help="With --jobs: settings. Default: a patience of one day.", metavar="FILE")
    ] = None,
    schedule: Annotated[
        Path | None, Option(help="With --jobs: write when and where each job ran.", metavar="FILE")
    ] = None,
    output: Output = None,
) -> None:
    """Measure how much GPU each policy allocates at 130% demand, or how long a trace's jobs wait."""
    for flag, path in (("--plot", plot), ("--schedule", schedule)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise InvalidInputError(f"{flag}: {path} is not a file in a folder that exists")
        if path and path.resolve() in (each.resolve() for each in (jobs, config) if each):
            raise InvalidInputError(f"{flag}: {path} is an input, and would be overwritten")
    if jobs:
        from extender.cli.replay_jobs import replay_job_trace

        if trace or nodes or policy or churn or moves or seeds != _SEEDS:
            raise InvalidInputError(
                "--jobs goes with no pod list, --nodes, --policy, --seeds, --churn or --moves"
            )
        if node_count is None:
            raise InvalidInputError("--jobs needs --node-count, the number of nodes of 8 cards")
        replay_job_trace(jobs, node_count, config, schedule, plot, output)
        return
    if node_count or config or schedule:
        raise InvalidInputError("--node-count, --config and --schedule need --jobs")
    from extender.replay.trace import generated_trace, read_traces
    from extender.settings.gpu import PolicyName

    known = get_args(PolicyName)
    policies = list(dict.fromkeys(policy or known))
    for name in policies:
        if name not in known:
            raise InvalidInputError(f"--policy: {quoted(name)} is not one of {', '.join(known)}")
    if nodes and not trace:
        raise InvalidInputError("--nodes needs a pod list to go with it")
    results = _run(read_traces(trace, nodes) if trace else [generated_trace()], policies, seeds, churn, moves)
    _print(results, moves, output)
    if plot:
        _write_plot(results, plot)


def _run(traces: list["Trace"], policies: list[str], seeds: int, churn: bool, moves: bool) -> _Results:
    from concurrent.futures import ProcessPoolExecutor, as_completed
    from multiprocessing import get_context

    from extender.cli.terminal import with_progress_bar
    from extender.replay import experiment

    pool = ProcessPoolExecutor(mp_context=get_context("spawn"))
    try:
        jobs = {
            (trace.name, policy): [
                pool.submit(experiment.replay, trace, policy, n, churn, moves=moves) for n in range(seeds)
            ]
            for trace in traces
            for policy in policies
        }
        every = [job for runs in jobs.values() for job in runs]
        for job in with_progress_bar(as_completed(every), len(every), "Replaying"):
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return {
        t.name: {policy: [job.result() for job in jobs[t.name, policy]] for policy in policies}
        for t in traces
    }


def _print(results: _Results, moves: bool, output: Format | None) -> None:
    from extender.cli.terminal import heads, say, say_data, say_table

    rows: list[dict[str, object]] = []
    means: dict[str, list[float]] = {}
    for name, by_policy in results.items():
        for policy, runs in by_policy.items():
            mean, seeds = fmean(run.allocated for run in runs), [round(run.allocated, 2) for run in runs]
            rows.append({"trace": name, "policy": policy, "allocated": round(mean, 2), "seeds": seeds})
            means.setdefault(name, []).append(mean)
            if moves:
                rows[-1]["movesPer100Arrivals"] = round(_moves_per_100(runs), 2)
    if output:
        say_data(rows, output)
        return
    lines = list(means.items())
    if len(lines) > 1:
        lines.append(("mean", [fmean(column) for column in zip(*means.values(), strict=True)]))
    titles = heads("GPU allocated, %", *next(iter(results.values())))
    say_table([titles, *([name, *(f"{figure:.2f}" for figure in figures)] for name, figures in lines)])
    if moves:
        most = max(_moves_per_100(runs) for by_policy in results.values() for runs in by_policy.values())
        say("", f"At most {most:.1f} pods were moved for each 100 that arrived.")


def _moves_per_100(runs: list["Run"]) -> float:
    return 100 * fmean(run.moves for run in runs)


def _write_plot(results: _Results, path: Path) -> None:
    from extender.cli.terminal import save
    from extender.replay.plot import draw

    panels = {
        name: {
            policy: [fmean(point) for point in zip(*(run.curve for run in runs), strict=False)]
            for policy, runs in by_policy.items()
        }
        for name, by_policy in results.items()
    }
    save(path, draw(panels))
