"""`fastfit replay --jobs`."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import to_builtins

from extender.cli import terminal
from extender.cli.options import Format
from extender.files.configuration import load_settings
from extender.model.wording import counted
from extender.replay.job_trace import read_jobs
from extender.replay.jobs import DEFAULT_SETTINGS, JobRun, replay_jobs
from extender.replay.tenants import namespaces_of
from extender.replay.waits import draw_waits, losses_of, schedule_csv, waits_by_size, waits_of


def replay_job_trace(
    path: Path,
    nodes: int,
    config: Path | None,
    schedule: Path | None,
    plot: Path | None,
    output: Format | None,
) -> None:
    settings = load_settings(config) if config else DEFAULT_SETTINGS
    jobs = read_jobs(path, nodes)
    if settings.queue.patience_seconds is None:
        terminal.note(f"{config} sets no queue.patienceSeconds, so whatever fits starts, the oldest first")
    if settings.preemption.enabled:
        terminal.note("a trace has no priorities, so the replay evicts nothing for preemption.enabled")
    runs: list[JobRun] = []

    def last_runs() -> Iterator[JobRun]:
        for run in replay_jobs(jobs, nodes, settings):
            runs.append(run)
            if run.cut_at is None:
                yield run

    finished = list(terminal.with_progress_bar(last_runs(), len(jobs), "Replaying"))
    total, sizes, losses = waits_of(finished), waits_by_size(finished), losses_of(runs)
    tenants = len(namespaces_of(jobs))
    runs.sort(key=lambda run: run.start)
    if schedule:
        terminal.save(schedule, schedule_csv(runs))
    if plot:
        terminal.save(plot, draw_waits(path.name, sizes))
    if output:
        figures = {"meanWaitHours": total.mean_wait_hours, "longestWaitHours": total.longest_wait_hours}
        if tenants:
            figures |= {"tenants": tenants} | to_builtins(losses)
        terminal.say_data({"jobs": total.jobs, **figures, "sizes": sizes}, output)
        return
    worst = max(each.mean_wait_hours for each in sizes)
    rows: list[list[terminal.Line]] = [terminal.heads("Cards", "Jobs", "Longest wait, h", "Mean wait, h")]
    for each in (*sizes, total):
        waits = f"{each.longest_wait_hours:.2f}", f"{each.mean_wait_hours:.2f}"
        rows.append([each.cards, f"{each.jobs:,}", *waits, terminal.bar(each.mean_wait_hours, worst)])
    terminal.say_table(rows)
    if tenants:
        lost = f"{losses.lost_gpu_hours:,.1f} GPU-hours, or {losses.lost_percent:.2f}% of the work"
        terminal.say(
            "", f"{tenants:,} tenants lost {counted(losses.evicted_runs, 'run')} to evictions: {lost}."
        )
