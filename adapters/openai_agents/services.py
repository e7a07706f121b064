"""What else a run reads and writes outside its process: the tools that an MCP server lists, and a session."""

from copy import copy
from typing import Any

from agents import Agent

from ..recording import as_json, record


def with_recorded_servers(agent: Agent[Any]) -> Agent[Any]:
    if not agent.mcp_servers:
        return agent
    return agent.clone(mcp_servers=[_recorded_server(server, place) for place, server in enumerate(agent.mcp_servers)])


def _recorded_server(server: Any, place: int) -> Any:
    from mcp.types import Tool

    async def list_tools(*args: Any, **kwargs: Any) -> list[Tool]:
        async def listed() -> list[Any]:
            tools = await server.list_tools(*args, **kwargs)
            return [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]

        return [*map(Tool.model_validate, await record(f"list tools:{place + 1}", {}, listed))]

    made = copy(server)
    made.list_tools, made.call_tool = list_tools, server.call_tool
    return made


class RecordedSession:
    """A resume reads the history as it was, and adds nothing twice."""

    def __init__(self, session: Any) -> None:
        self._session, self.session_id = session, session.session_id
        self.session_settings = getattr(session, "session_settings", None)

    async def _recorded(self, method: str, **arguments: Any) -> Any:
        async def call() -> Any:
            return as_json(await getattr(self._session, method)(*arguments.values()))

        return await record(f"session:{method}", as_json(arguments), call)

    async def get_items(self, limit: int | None = None) -> Any:
        return await self._recorded("get_items", limit=limit)

    async def add_items(self, items: Any) -> None:
        await self._recorded("add_items", items=items)

    async def pop_item(self) -> Any:
        return await self._recorded("pop_item")

    async def clear_session(self) -> None:
        await self._recorded("clear_session")
