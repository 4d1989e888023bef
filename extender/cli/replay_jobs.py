"""`fastfit replay --jobs`."""

from pathlib import Path

from extender.cli import terminal
from extender.cli.options import Format
from extender.files.configuration import load_settings
from extender.replay.job_trace import read_jobs
from extender.replay.jobs import DEFAULT_SETTINGS, replay_jobs
from extender.replay.waits import draw_waits, schedule_csv, waits_by_size, waits_of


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
        terminal.note("the replay evicts nothing, whatever preemption.enabled says")
    runs = list(terminal.with_progress_bar(replay_jobs(jobs, nodes, settings), len(jobs), "Replaying"))
    total, sizes = waits_of(runs), waits_by_size(runs)
    if schedule:
        terminal.save(schedule, schedule_csv(runs))
    if plot:
        terminal.save(plot, draw_waits(path.name, sizes))
    if output:
        figures = {"meanWaitHours": total.mean_wait_hours, "longestWaitHours": total.longest_wait_hours}
        terminal.say_data({"jobs": total.jobs, **figures, "sizes": sizes}, output)
        return
    worst = max(each.mean_wait_hours for each in sizes)
    rows: list[list[terminal.Line]] = [terminal.heads("Cards", "Jobs", "Longest wait, h", "Mean wait, h")]
    for each in (*sizes, total):
        waits = f"{each.longest_wait_hours:.2f}", f"{each.mean_wait_hours:.2f}"
        rows.append([each.cards, f"{each.jobs:,}", *waits, terminal.bar(each.mean_wait_hours, worst)])
    terminal.say_table(rows)
