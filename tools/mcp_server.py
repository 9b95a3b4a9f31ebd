"""`McpServer`: the tools of a Model Context Protocol server. The SDK is imported only to talk to one."""

import base64
import mimetypes
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote

from ..errors import DefinitionError, ToolError, Unavailable
from .connections import Connections
from .context import Context
from .credentials import Values
from .json_schema import Unusable, as_parameters, simplified
from .listings import Offer
from .remote import RemoteTools, Reported, free_name, is_strings, parameter_stem, wait_for
from .results import to_text

if TYPE_CHECKING:
    from .mcp_link import Link


class McpServer(RemoteTools):
    """A server that is started with `command` and spoken to over stdio, or one at a `url`.

    Args:
        env: Variables for the command, which inherits little else. A value may be a function that gives it.
        headers: Sent to the URL. A value may be a function, which is asked before each call.
        trust_hints: Believe the server that a tool only reads, or is idempotent. Otherwise each is a write.
        include: Patterns for the names of the tools to take; by default, all.
        exclude: Patterns for those to leave out.
        prefix: Put before each tool's name.
        options: The options of `@tool`, for each pattern or name.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Values | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Values | None = None,
        trust_hints: bool = False,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        prefix: str = "",
        options: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__(name, include, exclude, prefix, options, env=env, headers=headers)
        if (command is None) == (url is None):
            raise DefinitionError(f"{self} takes either command=[...] or url=...")
        if url is not None:
            if env or cwd:
                raise DefinitionError(f"{self}: env and cwd are for a command. A URL takes headers.")
            for _, value in parse_qsl(self._web_address("url", url).query):
                self._credentials.keep(value, for_good=True)
        elif headers:
            raise DefinitionError(f"{self}: headers are for a URL. A command takes env.")
        words = command if isinstance(command, list | tuple) else []
        self._command: list[Any] = [os.fspath(w) if isinstance(w, os.PathLike) else w for w in words]
        if url is None and not (self._command and is_strings(self._command)):
            raise DefinitionError(
                f'{self}: command must be a list of words, such as ["uvx", "mcp-server-git"].'
            )
        self._cwd = os.fspath(cwd) if cwd else None
        self._url = url
        self._trusts_hints = trust_hints

    def _identity(self) -> Any:
        return self._command, self._cwd, self._url, self._trusts_hints

    def _offers(self) -> list[Offer]:
        async def fetch() -> list[Any]:
            connections = Connections()
            try:
                return await self._link(connections).list_tools()
            except ToolError as error:
                raise Unavailable(self._credentials.hide(error.message)) from None
            finally:
                await connections.close()

        return list(map(self._offer, wait_for(fetch())))

    def _offer(self, tool: Any) -> Offer:
        offer = Offer(name=tool.name, description=tool.description or tool.title or "")
        if self._trusts_hints and (hints := tool.annotations):
            offer.effect = (
                "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"
            )
        try:
            schema = self._credentials.hide(tool.input_schema)
            offer.shown, offer.original = as_parameters(simplified(schema, schema)), schema
            offer.target = {"tool": tool.name, "names": _rename_parameters(offer)}
        except Unusable as fault:
            offer.fault = str(fault)
        except (AttributeError, TypeError):
            offer.fault = "its schema is malformed"
        return offer

    def _link(self, connections: Connections) -> "Link":
        from .mcp_http import HttpChannel
        from .mcp_link import Link
        from .mcp_stdio import StdioChannel

        link = connections.by_source.get(self)
        if link is None or link.is_spent:
            if self._url:
                channel = HttpChannel(self._url, self._credentials)
            else:
                channel = StdioChannel(str(self), self._command, self._cwd, self._credentials)
            link = connections.by_source[self] = Link(str(self), channel, connections)
        return link

    async def _call(self, offer: Offer, arguments: dict[str, Any], context: Context) -> Any:
        from .mcp_link import SESSION_LOST

        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(
                self._credentials.hide(message) or f"{progress:g}" + (f" of {total:g}" if total else "")
            )

        tool, names = offer.target["tool"], offer.target["names"]
        arguments = {names.get(name, name): value for name, value in arguments.items()}
        try:
            result = await self._link(context._connections).call(tool, arguments, report)
        except ToolError as error:
            if error.code != SESSION_LOST:
                raise
            result = await self._link(context._connections).call(tool, arguments, report)
        texts = [block.text for block in result.content if block.type == "text"]
        if result.is_error:
            raise Reported("\n".join(texts) or to_text(result.structured_content or f"{offer.name} failed."))
        if (data := result.structured_content) is not None:
            # The SDKs wrap a value that is no object in this way.
            parts = [data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data]
        else:
            parts = ["\n".join(texts)] if texts else []
        parts += [
            await self._attachment(offer, each, context) for each in result.content if each.type != "text"
        ]
        return parts[0] if len(parts) == 1 else parts or None

    async def _attachment(self, offer: Offer, block: Any, context: Context) -> Any:
        """A link is passed on, and never followed."""
        held = getattr(block, "resource", block)
        if (encoded := getattr(held, "blob", None) or getattr(held, "data", None)) is None:
            return held.model_dump(
                mode="json", by_alias=True, exclude_none=True, exclude={"meta", "annotations"}
            )
        name = unquote(str(getattr(held, "uri", ""))).rpartition("/")[2] or offer.name
        if mimetypes.guess_type(name)[0] is None:
            name += mimetypes.guess_extension(held.mime_type or "") or ""
        try:
            return await self._save(context, name, base64.b64decode(encoded))
        except ValueError:
            return f"<{name}, which is not valid base64>"


def _rename_parameters(offer: Offer) -> dict[str, str]:
    """Returns the server's name for each that has been given another."""
    shown, names = offer.shown, {}
    for old in shown["properties"]:
        if (stem := parameter_stem(old)) != old:
            names[old] = free_name(stem, {*shown["properties"], *names.values()})
    if names:
        shown["properties"] = {names.get(old, old): shape for old, shape in shown["properties"].items()}
        shown["required"] = [names.get(old, old) for old in shown.get("required", ())]
        offer.original = None
    return {new: old for old, new in names.items()}
