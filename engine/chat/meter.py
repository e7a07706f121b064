"""The money side of a model's requests, for a client that is not `chat`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...projections import Spend
from .reply import Prices, spend_of
from .reserve import estimate


class Meter:
    """Works out reserves and costs as `chat` does, for a client of your own.

    Its three methods give what an effect's `reserve`, `cost` and `failed_cost` need.

    Args:
        price: As in `chat`.
    """

    def __init__(self, price: Sequence[float]) -> None:
        self._prices = Prices.given(price)

    def reserve(self, request: Mapping[str, Any]) -> Spend | None:
        """The most that a `request` in OpenAI's chat format, with a `max_tokens`, can cost. `None` if not known."""
        most = estimate(request, self._prices)
        return spend_of(most.dearest) if most.is_a_bound else None

    def cost(self, input_tokens: int, output_tokens: int, cache_reads: int = 0, cache_writes: int = 0) -> Spend:
        """What a reply cost.

        Args:
            input_tokens: All the input, including what was read from or written to the cache.
            output_tokens: The output.
            cache_reads: The input that was read from the cache.
            cache_writes: The input that was written to it.
        """
        read = max(input_tokens, cache_reads + cache_writes)
        return Spend(usd=self._prices.of(read, output_tokens, cache_reads, cache_writes), tokens=read + output_tokens)

    @staticmethod
    def failed_cost(error: BaseException) -> Spend | None:
        """What an attempt cost that raised `error`, which may have a `status_code`.

        That is nothing if the request was turned away or never sent. Otherwise it is `None`, for the reserve, since the
        model may have run.
        """
        cause: BaseException | None = error
        for _ in range(10):
            if was_turned_away(getattr(cause, "status_code", None)) or was_not_sent(cause):
                return Spend()
            cause = cause and cause.__cause__
        return None


def was_turned_away(status: object) -> bool:
    return isinstance(status, int) and ((400 <= status < 500 and status != 408) or status in (503, 529))


def was_not_sent(error: BaseException | None) -> bool:
    return type(error).__name__ in ("ConnectError", "ConnectTimeout", "PoolTimeout", "LocalProtocolError")
