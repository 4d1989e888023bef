"""The cluster and the user that a kubeconfig's context names, as kubectl reads them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace

from extender.files.documents import read_documents, read_file
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, quoted

Files = Mapping[Path, dict[str, Any]]


class Variable(Struct, frozen=True):
    name: str
    value: str = ""


class Exec(Struct, frozen=True, rename="camel"):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class User(Struct, frozen=True, rename="kebab", omit_defaults=True):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    auth_provider: dict[str, Any] | None = None
    exec: Exec | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def plugin(self) -> Exec | None:
        """kubectl runs it only for a user who has no other credentials."""
        own = (
            self.token,
            self.token_file,
            self.username,
            self.client_certificate,
            self.client_certificate_data,
        )
        return None if any(own) else self.exec


class _Named(Struct, frozen=True):
    name: str = ""


class Server(Struct, frozen=True, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[dict[str, Any], ...] = ()


class Context(Struct, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Access(NamedTuple):
    """Its paths are absolute."""

    cluster: Server
    user: User


def read_kubeconfigs(paths: list[Path]) -> Files:
    files = {}
    for path in filter(Path.exists, map(Path.expanduser, paths)):
        documents = read_documents(read_file(path), f"kubeconfig {path}") or [{}]
        if len(documents) > 1 or not isinstance(documents[0], dict):
            raise InvalidInputError(
                f"{path} is not a kubeconfig: expected one mapping with clusters and users"
            )
        files[path] = documents[0]
    return files


def current_context(files: Files) -> str:
    return next((str(each["current-context"]) for each in files.values() if each.get("current-context")), "")


def find_context(files: Files, name: str) -> Context | None:
    found = _entry(files, "context", name)
    return convert(found[1], Context, f"context {quoted(name)}") if found else None


def read_access(files: Files, context_name: str) -> Access:
    context = find_context(files, context_name)
    if context is None:
        raise InvalidInputError(f"there is no context with the name {context_name}")
    cluster = _cluster(files, context.cluster)
    if found := _entry(files, "user", context.user):
        return Access(cluster, _user(*found, f"user {quoted(context.user)}"))
    # Over plain HTTP, as to `kubectl proxy`, nobody is asked who they are.
    if context.user and cluster.server.startswith("https:"):
        raise InvalidInputError(f"there is no user with the name {context.user}")
    return Access(cluster, User())


def impersonation_headers(user: User) -> list[tuple[str, str]]:
    named = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers = [(name, value) for name, value in named if value]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


def _entry(files: Files, kind: str, name: str) -> tuple[Path, Any] | None:
    """The first file that has the name wins. Return its folder too, where relative paths begin."""
    for path, file in files.items():
        entries = file.get(f"{kind}s") or []
        names = convert(entries, list[_Named], f"{kind}s")
        named = [entry for entry, each in zip(entries, names, strict=True) if each.name == name]
        if len(named) > 1:
            raise InvalidInputError(f"{path} has more than one {kind} with the name {name}")
        if not named:
            continue
        # Most likely its fields are indented too little, and would be passed over.
        if kind not in named[0] and len(named[0]) > 1:
            raise InvalidInputError(f"Expected key {kind} in the {kind} with the name {name}")
        return path.absolute().parent, named[0].get(kind) or {}
    return None


def _cluster(files: Files, name: str) -> Server:
    found = _entry(files, "cluster", name)
    if found is None:
        raise InvalidInputError(f"there is no cluster with the name {name}")
    folder, entry = found
    cluster = convert(entry, Server, f"cluster {quoted(name)}")
    # Extensions are for the plugin, so they stay exactly as written.
    extensions = tuple(entry.get("extensions") or ())
    return replace(
        cluster, certificate_authority=_under(folder, cluster.certificate_authority), extensions=extensions
    )


def _user(folder: Path, entry: object, what: str) -> User:
    user = convert(entry, User, what)
    if problem := _problem(user):
        raise InvalidInputError(f"{what}: {problem}")
    # A bare command is looked up in $PATH.
    if user.exec and "/" in user.exec.command:
        user = replace(user, exec=replace(user.exec, command=_under(folder, user.exec.command)))
    return replace(
        user,
        token_file=_under(folder, user.token_file),
        client_certificate=_under(folder, user.client_certificate),
        client_key=_under(folder, user.client_key),
    )


def _problem(user: User) -> str:
    headers = impersonation_headers(user)
    if headers and not user.as_user:
        return "`as-uid`, `as-groups` and `as-user-extra` need `as`"
    if not all(value.isprintable() for _, value in headers):
        return "`as`, `as-uid`, `as-groups` and `as-user-extra` take one line of text for each value"
    if user.username and (user.token or user.token_file):
        return "it has both a token and a `username`; keep one"
    if user.auth_provider is None:
        return ""
    if user.exec:
        return "it has both `exec` and `auth-provider`; keep one"
    name = str(user.auth_provider.get("name", ""))
    if name not in ("oidc", "gcp"):
        return f"`auth-provider` {quoted(name)} is not supported; use its `exec` plugin"
    return ""


def _under(folder: Path, path: str) -> str:
    return str(folder / path) if path else ""
