"""`fastfit explain`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from extender.apps.manifests.reader import CONTEXT_KINDS
from extender.apps.manifests.spelling import check_spelling
from extender.apps.manifests.workloads import WORKLOAD_KINDS, Object
from extender.cli import files, terminal
from extender.cli.claims import say_balances
from extender.cli.client import Client, segment
from extender.cli.files import Found
from extender.cli.names import agreed, default_namespace, located
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import BAD, GOOD, UNSURE, Line, say, say_list, say_table
from extender.model.balance import TeamSharing
from extender.model.errors import InvalidInputError, naming
from extender.model.wording import counted, some
from extender.reports.explain.explanation import OPENINGS, REFUSED_BY_SCHEDULER, Explanation
from extender.server.manifests import ExplainedManifests
from extender.server.pods import Waiting

_KUBECTL_PREFIX = re.compile(r"^(pods?|po)/(?=[^/]+$)")
_HEADLINES = {
    "Scheduled": ("is scheduled", GOOD),
    "Fits": ("fits", GOOD),
    **{verdict: (words, BAD) for verdict, words in OPENINGS.items()},
}


async def explain(
    source: Source,
    pod: str | None,
    paths: Sequence[Path] | None,
    namespace: str | None,
    output: Format | None,
    skip: Sequence[str] = (),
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
        answers = await _explain_files(source, paths, namespace, skip)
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


async def _explain_files(
    source: Source, paths: Sequence[Path] | None, namespace: str | None, skip: Sequence[str]
) -> list[Explanation]:
    """In the order of the files."""
    found, home = files.objects(paths), namespace or default_namespace(source)
    written = [each for each in found if _is_pod(each) and not _is_skipped(each, skip)]
    others = [each for each in found if not _is_pod(each)]
    pods = list(_bare_pods(written, namespace, home))
    answers: list[tuple[Found, Explanation]] = []
    async with asking(source) as client:
        if others:
            reply = await _explain_workloads(client, others, home, skip, paths)
            for item in reply.items:
                each = others[item.manifest]
                agreed(each.metadata.namespace, namespace, each.where)
                answers.append((each, item.explanation))
        beside = [
            _at_home(each, home)
            for each in others
            if each.kind in CONTEXT_KINDS and not _is_skipped(each, skip)
        ]
        for each, pod in pods:
            body = {"pod": pod, "manifests": beside} if beside else {"pod": pod}
            with naming(each.file):
                answers.append((each, await client.post("/v1/pods/explain", body, Explanation)))
    if not answers:
        raise InvalidInputError(f"{files.titled(paths)} holds no {', '.join(WORKLOAD_KINDS)}")
    return [answer for _, answer in sorted(answers, key=lambda pair: found.index(pair[0]))]


async def _explain_workloads(
    client: Client, found: list[Found], home: str, skip: Sequence[str], paths: Sequence[Path] | None
) -> ExplainedManifests:
    # A workload that names no namespace goes to `home`, so if there is none, no right there is needed.
    named = [each.metadata.namespace for each in found if each.kind != "Namespace"]
    body = {
        "manifests": files.to_send(found),
        "namespace": named[0] if named and all(named) else home,
        "skip": skip,
    }
    try:
        reply = await client.post("/v1/apps/explain", body, ExplainedManifests)
    except InvalidInputError as error:
        raise files.located_error(error, found, paths) from None
    for warning in reply.warnings:
        terminal.note(warning, "warning")
    return reply


def _at_home(found: Found, home: str) -> Object:
    namespace = found.metadata.namespace or home
    return found.obj | {"metadata": (found.obj.get("metadata") or {}) | {"namespace": namespace}}


def _is_skipped(found: Found, skip: Sequence[str]) -> bool:
    return found.kind in skip or f"{found.kind}/{found.metadata.name}" in skip


def _is_pod(found: Found) -> bool:
    return found.kind == "Pod" and "/" not in str(found.obj.get("apiVersion") or "")


def _bare_pods(pods: list[Found], namespace: str | None, home: str) -> Iterator[tuple[Found, Object]]:
    """They are sent whole, since one that was copied from a cluster has a UID and a status."""
    for each in pods:
        for warning in check_spelling(each.obj, each.where):
            terminal.note(warning, "warning")
        where = agreed(each.metadata.namespace, namespace, each.where) or home
        identity = {"namespace": where, "name": each.metadata.name or "unnamed"}
        yield each, each.obj | {"metadata": (each.obj.get("metadata") or {}) | identity}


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
        rest = f": {answer.groups[0].message}" if answer.groups else ""
    return [f"{answer.pod} ", (words, style), rest]


def _show(answer: Explanation, stored: bool) -> None:
    say(_headline(answer))
    if answer.queue:
        say(f"It is {answer.queue.remark(answer.obstacle)}.")
    if answer.autoscaling and answer.autoscaling.reason != "Fits":
        say(f"Autoscaling: {answer.autoscaling.message}.")
    if answer.sharing:
        _show_sharing(answer.sharing, told=answer.queue is not None)
    if answer.condition and all(each.reason != REFUSED_BY_SCHEDULER for each in answer.causes):
        say(f"Its scheduler last said: {answer.condition}")
    if stored and answer.verdict == "Fits" and not answer.causes:
        say("Room is not the cause. If it stays Pending, see `kubectl describe pod` and its scheduler.")
    if answer.verdict == "Scheduled":
        say("If it has not started, see `kubectl describe pod` for its images and volumes.")
    say_list("What holds it up" if answer.fits else "Also", (each.message for each in answer.causes))
    changes = [
        each.message if each.kind == "Uncordon" else f"{each.message} (on {each.node})"
        for each in answer.changes
    ]
    say_list("The smallest change that would let it run", changes[:1])
    say_list("Or else", changes[1:])
    if groups := answer.all_groups:
        say("", ("The other nodes" if answer.fits else "Node by node", terminal.STRONG))
        rows: list[list[Line]] = [
            [counted(g.count, "node"), g.message, (some(g.nodes, 3, g.count), terminal.FAINT)] for g in groups
        ]
        say_table(rows, indent=2)
    say_list("Other near misses", (m.message for m in answer.nearest_misses if m.message != answer.obstacle))
    say_list("Not checked here, but by kube-scheduler", answer.left_to_kube_scheduler)
    say_list("Warnings", answer.warnings)


def _show_sharing(sharing: TeamSharing, told: bool) -> None:
    if reclaim := sharing.reclaim:
        if not told:
            say(f"If it is created, {reclaim.message}.")
        hidden = reclaim.victim_count - len(reclaim.victims)
        say_list("Borrowed pods to evict", [*reclaim.victims, *([f"{hidden:,} more"] if hidden else [])])
    say("")
    say_balances("ITS TEAM IN POOL", sharing.pools)
