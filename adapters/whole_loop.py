"""The loop of one phase that `agent_loop` gives."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from pydantic import JsonValue, PydanticUserError, TypeAdapter, create_model
from pydantic_core import to_jsonable_python

from ..engine import Context, Loop


def whole_loop(
    name: str, stop: Sequence[Any], prompt_type: Any, output_types: Iterable[Any], run: Callable[[Any], Awaitable[Any]]
) -> Loop[Any]:
    """An output of a type that could not be foreseen, as after a handoff to an unknown agent, is kept as JSON."""
    declared: Any = reduce(lambda union, kind: union | kind, [*filter(_can_be_stored, output_types), JsonValue])
    state = create_model("AgentRun", prompt=(prompt_type, ...), output=(declared, None))
    loop: Loop[Any] = Loop(name, state=state, stop=stop, ends=["answered"])
    check = TypeAdapter[Any](declared)

    @loop.phase
    async def answer(state: Any, ctx: Context[Any]) -> dict[str, Any]:  # pyright: ignore[reportUnusedFunction]
        output = await run(state.prompt)
        ctx.finish("answered")
        try:
            check.validate_python(output, strict=True)
        except ValueError:
            output = to_jsonable_python(output, fallback=str)
        return {"output": output}

    return loop


def _can_be_stored(kind: Any) -> bool:
    try:
        return kind not in (None, str, Any) and bool(TypeAdapter(kind).json_schema())
    except (PydanticUserError, TypeError):
        return False
