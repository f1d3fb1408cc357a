"""Finds the nodes that a site file's addresses name on the server as it is now."""

import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from asyncua import ua

from koopline_edge.connectors.opcua.session import Session

OBJECTS = ua.NodeId(ua.ObjectIds.ObjectsFolder)

_NODE_ID = re.compile(r"(?:nsu=(?P<uri>[^;]+);|ns=(?P<index>\d+);)?(?P<identifier>.+)", re.DOTALL)
# As in the standard's relative paths, & takes the next character as it is.
_PATH_STEP = re.compile(r"/((?:&.|[^/])*)", re.DOTALL)
_ESCAPED = re.compile(r"&([&/])")


class NotFound(Exception):
    """Its text says why an address names no node, and what to do."""


class Resolver:
    """Outlives sessions, so that an address by namespace index keeps the meaning that it first had."""

    def __init__(self) -> None:
        self._first_uris: dict[int, str] = {}

    async def resolve(self, session: Session, addresses: Sequence[str]) -> list[ua.NodeId | NotFound]:
        namespaces = await session.namespaces()
        folders = _Folders(session)
        nodes: list[ua.NodeId | NotFound] = []
        for address in addresses:
            try:
                by_path = address.startswith("/")
                nodes.append(await folders.follow(address) if by_path else self._by_id(address, namespaces))
            except NotFound as reason:
                nodes.append(reason)
        return nodes

    def _by_id(self, address: str, namespaces: list[str]) -> ua.NodeId:
        parts = _NODE_ID.fullmatch(address)
        assert parts, "the site file has checked the address"
        try:
            node = ua.NodeId.from_string(parts["identifier"])
        except ua.UaError:
            raise NotFound("That is not a node id. Copy one from `koopline-edge browse`.") from None
        if node.NodeIdType == ua.NodeIdType.Numeric and node.Identifier >= 2**32:
            raise NotFound("That number is too large for a node id. Copy one from `koopline-edge browse`.")
        uri = parts["uri"] or self._uri_at(int(parts["index"] or 0), namespaces)
        for spelling in (uri, unquote(uri)):
            if spelling in namespaces:
                return ua.NodeId(node.Identifier, namespaces.index(spelling), node.NodeIdType)
        raise NotFound(f"The server has no namespace {uri}. `koopline-edge browse` lists what it has.")

    def _uri_at(self, index: int, namespaces: list[str]) -> str:
        if index < len(namespaces):
            self._first_uris.setdefault(index, namespaces[index])
        if index not in self._first_uris:
            raise NotFound(f"The server has no namespace {index}. `koopline-edge browse` lists what it has.")
        return self._first_uris[index]


class _Folders:
    """Follows browse names. The server's own path service is no use: it needs each name's namespace index."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._contents: dict[ua.NodeId, dict[str, set[ua.NodeId]]] = {}

    async def follow(self, path: str) -> ua.NodeId:
        node = OBJECTS
        for place, step in enumerate(_PATH_STEP.findall(path)):
            name = _ESCAPED.sub(r"\1", step)
            matches = (await self._content(node)).get(name, set())
            if not matches and (place, name) == (0, "Objects"):
                continue
            if not matches:
                raise NotFound(f"The server has no {name} there. `koopline-edge browse` lists what it has.")
            if len(matches) > 1:
                raise NotFound(f"{len(matches)} nodes are called {name} there. Name one by `nsu=`.")
            (node,) = matches
        return node

    async def _content(self, folder: ua.NodeId) -> dict[str, set[ua.NodeId]]:
        if folder not in self._contents:
            self._contents[folder] = defaultdict(set)
            (children,) = await self._session.children([folder])
            for child in children:
                self._contents[folder][child.BrowseName.Name].add(local_id(child.NodeId))
        return self._contents[folder]


def local_id(node: ua.NodeId) -> ua.NodeId:
    """Browsing gives expanded ids, which requests cannot carry."""
    return ua.NodeId(node.Identifier, node.NamespaceIndex)


def address_of(node: ua.NodeId, namespaces: list[str]) -> str:
    """The spelling that still holds after the server reorders its namespaces."""
    identifier = str(ua.NodeId(node.Identifier).to_string())
    return f"nsu={namespaces[node.NamespaceIndex].replace(';', '%3B')};{identifier}"


def path_step(name: str) -> str:
    return "/" + name.replace("&", "&&").replace("/", "&/")
