"""The capability that puts an agent's run on the ledger."""

import asyncio
from collections.abc import AsyncIterable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from pydantic_ai import Agent, RunContext, ToolDenied, UserError
from pydantic_ai import messages as parts
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.models import ModelRequestContext, infer_model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset, FunctionToolset

from ...engine import LedgerError, current_context, emit
from ..recording import Recording
from .backend import Backend
from .inner_agents import agents_within_reach


@contextmanager
def durable(agent: Agent[Any, Any], recording: Recording, model: Any = None, *, top: bool = True) -> Generator[None]:
    """The override is a context variable, so the agent's other runs do not see it."""
    own = agent.root_capability.capabilities
    with agent.override(capabilities=[*own, Durability(recording, model, reads_inbox=top)]):
        yield


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="loopledger",
        durable_unit_noun="call",
        durable_container_noun="phase",
        codec=JSON_CODEC,
        # So that a resume or a replay starts no server.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-in-durable-unit",
            "dynamic": "enter-in-durable-unit",
        },
    )

    def __init__(self, recording: Recording, model: Any = None, *, reads_inbox: bool = False) -> None:
        self._given_model: Any = model
        super().__init__(event_stream_handler=_emit_text if recording.stream else None, name="agent")
        self._recording, self._reads_inbox = recording, reads_inbox
        self._functions: dict[str, Any] = {}
        self._models: dict[str | None, Any] = {}

    @property
    def in_durable_context(self) -> bool:
        try:
            return bool(current_context())
        except LedgerError:
            return False

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self._recording, self._models, self._with_inner_agents)

    def for_agent(self, agent: Any) -> Any:
        """Toolsets are taken up when the run begins, which includes those that are given to the run alone."""
        return super().for_agent(_Seen(agent, self._given_model, []))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> Any:
        leaves: list[AbstractToolset[Any]] = []

        def named(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
            if isinstance(leaf, FunctionToolset):
                self._functions |= {name: tool.function for name, tool in leaf.tools.items()}
            if isinstance(leaf, ExternalToolset) or (isinstance(leaf, FunctionToolset) and not leaf.tools):
                return leaf
            leaves.append(_recordable(leaf, f"{len(leaves) + 1}"))
            return leaves[-1]

        toolset = toolset.visit_and_replace(named)
        binding: Any = BaseDurabilityCapability.for_agent(self, _Seen(self.agent, self._given_model, leaves))
        found = binding if isinstance(binding, Durability) else binding.capabilities[-1]
        return BaseDurabilityCapability.get_wrapper_toolset(found, toolset) or toolset

    async def resolve_model_id(self, ctx: Any, *, model_id: str) -> Any:
        """A replay needs no key. A live request without one is turned away by the provider."""
        if model := await super().resolve_model_id(ctx, model_id=model_id):
            return model
        try:
            infer_model(model_id)
        except UserError as error:
            if "API_KEY" in str(error):
                provider: Any = infer_provider_class
                return infer_model(model_id, lambda name: provider(name)(api_key="no-key-was-set"))
        return None

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[Any]) -> list[Any]:
        self._recording.check_tool_names([tool.name for tool in tool_defs])
        return await super().prepare_tools(ctx, tool_defs)

    async def before_model_request(self, ctx: RunContext[Any], request_context: ModelRequestContext) -> Any:
        if self._reads_inbox and (texts := await self._recording.unread()):
            last: Any = request_context.messages[-1]
            last.parts = [*last.parts, *map(parts.UserPromptPart, texts)]
        return await super().before_model_request(ctx, self._registering(request_context))

    async def prepare_model_request(self, ctx: RunContext[Any], request_context: ModelRequestContext) -> Any:
        return await super().prepare_model_request(ctx, self._registering(request_context))

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> Any:
        return await super().wrap_model_request(
            ctx, request_context=self._registering(request_context), handler=handler
        )

    def _registering(self, request: ModelRequestContext) -> ModelRequestContext:
        """The framework wants each model registered, since other engines send their calls to other processes."""
        layer: Any = request.model
        while isinstance(layer, WrapperModel) and not type(layer).__module__.startswith("pydantic_ai.durable_exec"):
            layer = layer.wrapped
        if not isinstance(layer, WrapperModel) and all(each is not request.model for each in self._models.values()):
            self._models[id := f"model {len(self._models) + 1}"] = request.model
            self.register_model(id, request.model)
        return request

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: Any) -> Any:
        calls: list[parts.ToolCallPart] = requests.approvals
        refusals = await asyncio.gather(
            *(self._recording.refusal(call.tool_name, call.args_as_dict()) for call in calls)
        )
        answers = zip(calls, refusals, strict=True)
        approvals = {call.tool_call_id: ToolDenied(why) if why else True for call, why in answers}
        return requests.build_results(approvals=approvals) if calls else None

    async def durable_sleep(self, seconds: float) -> None:
        await current_context().asleep(max(seconds, 0))

    @contextmanager
    def _with_inner_agents(self, tool: str, ctx: RunContext[Any]) -> Generator[None]:
        """An agent that a tool runs is recorded too, if the tool's function names it or the deps hold it."""
        with ExitStack() as stack:
            for agent in {id(each): each for each in agents_within_reach(self._functions.get(tool), ctx.deps)}.values():
                stack.enter_context(durable(agent, self._recording, top=False))
            yield


def _recordable(leaf: AbstractToolset[Any], id: str) -> AbstractToolset[Any]:
    """The framework records only toolsets that have an id and are of its own kinds, so the others go inside one."""
    if isinstance(leaf, FunctionToolset):
        return _Functions(leaf, id)
    if isinstance(leaf, DynamicToolset):
        return DynamicToolset(leaf.toolset_func, per_run_step=leaf.per_run_step, id=leaf.id or id)
    return DynamicToolset(lambda _: leaf, per_run_step=False, id=f"{leaf.id or type(leaf).__name__}-{id}")


class _Functions(FunctionToolset[Any]):
    def __init__(self, toolset: FunctionToolset[Any], id: str) -> None:
        super().__init__(id=id)
        self._toolset, self.tools = toolset, toolset.tools

    async def __aenter__(self) -> Any:
        await self._toolset.__aenter__()
        return self

    async def __aexit__(self, *args: Any) -> bool | None:
        return await self._toolset.__aexit__(*args)

    async def for_run(self, ctx: RunContext[Any]) -> Any:
        self._toolset = cast(Any, await self._toolset.for_run(ctx))
        return self

    async def for_run_step(self, ctx: RunContext[Any]) -> Any:
        self._toolset = cast(Any, await self._toolset.for_run_step(ctx))
        return self

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        return await self._toolset.get_instructions(ctx)

    async def get_tools(self, ctx: RunContext[Any]) -> Any:
        return await self._toolset.get_tools(ctx)

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        return await self._toolset.call_tool(name, tool_args, ctx, tool)


class _Seen(WrapperAgent[Any, Any]):
    """An agent as the capability is to see it."""

    def __init__(self, agent: Any, model: Any, toolsets: Sequence[AbstractToolset[Any]]) -> None:
        super().__init__(agent)
        self._model, self._toolsets = model, toolsets

    @property
    def model(self) -> Any:
        return self.wrapped.model or self._model

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return self._toolsets


async def _emit_text(ctx: RunContext[Any], events: AsyncIterable[parts.AgentStreamEvent]) -> None:
    async for event in events:
        match event:
            case parts.PartStartEvent(part=parts.TextPart(content=text)) if text:
                emit(text)
            case parts.PartDeltaEvent(delta=parts.TextPartDelta(content_delta=text)) if text:
                emit(text)
            case _:
                pass
