"""`fastfit explain`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from extender.apps.manifests.spelling import check_spelling
from extender.apps.manifests.workloads import WORKLOAD_KINDS, read_workload
from extender.cli import files, terminal
from extender.cli.client import Client, segment
from extender.cli.files import Found
from extender.cli.names import agreed, default_namespace, located
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import BAD, GOOD, UNSURE, Line, say, say_list, say_table
from extender.model.errors import InvalidInputError, naming
from extender.model.wording import counted, some
from extender.reports.explain.explanation import Explanation
from extender.server.inquiries import Waiting

_KUBECTL_PREFIX = re.compile(r"^(pods?|po)/(?=[^/]+$)")
_HEADLINES = {
    "Scheduled": ("is scheduled", GOOD),
    "Fits": ("fits", GOOD),
    "DoesNotFitNow": ("does not fit now", BAD),
    "NeverFits": ("never fits this cluster", BAD),
}


async def explain(
    source: Source,
    pod: str | None,
    paths: Sequence[Path] | None,
    namespace: str | None,
    output: Format | None,
) -> bool:
    if pod is not None and paths:
        raise InvalidInputError("give a pod's name or -f, not both")
    if pod is None and not paths:
        return await _explain_waiting(source, namespace, output)
    if pod is not None:
        where = located(source, _KUBECTL_PREFIX.sub("", pod), namespace)
        async with asking(source) as client:
            answers = [await _by_name(client, *where)]
    else:
        pods = list(_pods_in(source, paths, namespace))
        if not pods:
            raise InvalidInputError(f"{files.titled(paths)} holds no {', '.join(WORKLOAD_KINDS)}")
        async with asking(source) as client:
            answers = [await _as_written(client, *each) for each in pods]
    if output:
        terminal.say_data(answers[0] if len(answers) == 1 else {"items": answers}, output)
    else:
        for index, answer in enumerate(answers):
            if index:
                say("")
            _show(answer, stored=pod is not None)
    return all(map(_runs, answers))


async def _explain_waiting(source: Source, namespace: str | None, output: Format | None) -> bool:
    async with asking(source) as client:
        query = f"?namespace={segment(namespace)}" if namespace else ""
        waiting = await client.get(f"/v1/pods/waiting{query}", Waiting)
        answers = []
        for name in waiting.pods:
            try:
                answers.append(await _by_name(client, *name.split("/", 1)))
            except InvalidInputError as error:
                terminal.note(str(error), "warning")
    if output:
        terminal.say_data({"waiting": waiting.count, "items": answers}, output)
    elif not waiting.count:
        say(f"No pod is waiting for a node{f' in namespace {namespace}' if namespace else ''}.")
    elif waiting.count == len(answers) == 1:
        _show(answers[0], stored=True)
    else:
        for answer in answers:
            causes = [f"  also: {each.message}" for each in answer.causes[:1]]
            say(_headline(answer), *causes, *(f"  try: {each.message}" for each in answer.changes[:1]))
        total = f"{counted(waiting.count, 'pod')} waiting"
        if waiting.count > len(waiting.pods):
            total += f", of which these are the oldest {len(waiting.pods)}"
        say("", f"{total}. For more: fastfit explain {waiting.pods[0]}")
    return waiting.count == len(answers) and all(map(_runs, answers))


async def _by_name(client: Client, namespace: str, name: str) -> Explanation:
    return await client.get(f"/v1/pods/{segment(namespace)}/{segment(name)}/explain", Explanation)


async def _as_written(client: Client, found: Found, pod: dict[str, Any]) -> Explanation:
    with naming(found.file):
        return await client.post("/v1/pods/explain", {"pod": pod}, Explanation)


def _pods_in(
    source: Source, paths: Sequence[Path] | None, namespace: str | None
) -> Iterator[tuple[Found, dict[str, Any]]]:
    """Each pod, and one pod of each workload."""
    for each in files.objects(paths):
        kind = WORKLOAD_KINDS.get(each.kind)
        if kind is None or str(each.obj.get("apiVersion") or "").rpartition("/")[0] not in ("", kind.group):
            continue
        for warning in check_spelling(each.obj, each.where):
            terminal.note(warning, "warning")
        home = agreed(each.metadata.namespace, namespace, each.where) or default_namespace(source)
        if each.kind == "Pod":
            pod, name = each.obj, each.metadata.name or "unnamed"
        else:
            workload = read_workload(each.kind, each.obj, home, each.where)
            pod, name = workload.template, workload.title
        yield each, pod | {"metadata": (pod.get("metadata") or {}) | {"namespace": home, "name": name}}


def _runs(answer: Explanation) -> bool:
    return answer.fits and not answer.causes


def _headline(answer: Explanation) -> Line:
    words, style = _HEADLINES[answer.verdict]
    noun = "cards" if len(answer.cards) > 1 else "card"
    cards = f", {noun} {', '.join(answer.cards)}" if answer.cards else ""
    if answer.verdict == "Scheduled":
        rest = f" on {answer.node}{cards}"
    elif answer.fits:
        nodes = counted(answer.total_nodes, "node")
        rest = f" on {answer.fitting_nodes:,} of {nodes}, best on {answer.node}{cards}"
        if answer.causes:
            rest, style = f"{rest}, but is held up", UNSURE
    elif answer.obstacle:
        rest = f": {answer.obstacle}"
    else:
        # An older server says it only at the end of its message.
        rest = answer.message.rpartition(words)[2]
    return [f"{answer.pod} ", (words, style), rest]


def _show(answer: Explanation, stored: bool) -> None:
    say(_headline(answer))
    if stored and answer.verdict == "Fits" and not answer.causes:
        say("Room is not the cause. If it stays Pending, see `kubectl describe pod` and its scheduler.")
    if answer.verdict == "Scheduled":
        say("If it has not started, see `kubectl describe pod` for its images and volumes.")
    say_list("What holds it up" if answer.fits else "Also", (each.message for each in answer.causes))
    changes = [
        each.message if each.node in each.message else f"{each.message} (on {each.node})"
        for each in answer.changes
    ]
    say_list("The smallest change that would let it run", changes[:1])
    say_list("Or else", changes[1:])
    if answer.groups:
        say("", ("The other nodes" if answer.fits else "Node by node", terminal.STRONG))
        rows: list[list[Line]] = [
            [counted(g.count, "node"), g.message, (some(g.nodes, 3, g.count), terminal.FAINT)]
            for g in answer.groups
        ]
        say_table(rows, indent=2)
    headline = answer.message
    say_list("Other near misses", (m.message for m in answer.nearest_misses if m.message not in headline))
    say_list("Not checked here, but by kube-scheduler", answer.left_to_kube_scheduler)
    say_list("Warnings", answer.warnings)
