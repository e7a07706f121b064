"""The secrets that a phase has passed to calls in one step. Where a result holds one, the phase gets its true value."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import SecretBytes, SecretStr

from ...events.errors import ValueRefused
from ...events.values.credentials import is_plain_word
from ...events.values.masking import Secrets, restored
from ...events.values.tree import Tree
from ...projections import LoopState
from .effect import Effect
from .identity import arguments_of, masked_arguments, revealed
from .prefixes import Prefixes, Split

_NONE = Secrets(empty=True)


class SuppliedSecrets:
    def __init__(self, secrets: Secrets, view: LoopState) -> None:
        self._secrets, self._view = secrets, view
        self.values: dict[str, str] = {}  # by a name that is unique in the step
        self.given_back: Secrets | None = None

    def split_arguments(
        self, effect: Effect[..., Any], args: Any, kwargs: Any, prefixes: Prefixes
    ) -> tuple[Tree, Tree, list[str] | None, Split | None]:
        """`arguments`, without the work on a list's items that an earlier call has done."""
        self._secrets.scan()
        if split := prefixes.split(effect, args, kwargs, known := self._secrets.count):
            values = self.values.copy()
            with suppress(ValueRefused):  # whose path must count every item
                clear, masked, hidden = self.arguments(effect, *split.shortened(args, kwargs))
                if self._secrets.count == known:  # or the earlier items may hold the new one
                    return *split.whole(clear, masked), hidden, split
            self.values = values
        return *self.arguments(effect, args, kwargs), None

    def arguments(self, effect: Effect[..., Any], args: Any, kwargs: Any) -> tuple[Tree, Tree, list[str] | None]:
        """A call's arguments before and after masking, and the secrets that they held, if any."""
        secrets = self._secrets
        held: list[tuple[str, str]] = []

        def declared(name: str, value: str) -> None:
            secrets.add(value, name)
            held.append((name, value.strip()))

        def found(name: str, value: str) -> None:
            if not secrets.knows(value) and not self._is_on_record(value):
                secrets.add(value, name)
            held.append((name, value))

        clear = arguments_of(effect, args, kwargs, declared)
        masked = masked_arguments(effect, clear, _NONE, found)
        if not held and masked == clear and secrets.mask(clear) is clear:
            return clear, clear, None
        # Named by their variable or their place among the arguments, which every process sees alike.
        hidden = [*Secrets().found_in(clear), *held, *secrets.found_in(clear)]
        for name, value in hidden:
            if value not in self.values.values():
                self.values[f"{name} {len(self.values) + 1}" if name in self.values else name] = value
        return clear, masked_arguments(effect, clear, secrets, found), list(dict.fromkeys(value for _, value in hidden))

    def _is_on_record(self, value: str) -> bool:
        """Such as the token that a login gave. To search for it now would only make the state unstorable."""
        one = Secrets(empty=True)
        one.add(value, "")
        return bool(one.found_in([self._view.state, [call.result for call in self._view.open_step.calls.values()]]))

    def restore(self, result: Tree, names: Sequence[str]) -> Tree:
        values = {name: self.values[name] for name in names if name in self.values}
        secrets = self.given_back or Secrets(empty=True)
        for name, value in values.items():
            secrets.add(value, name)
        self.given_back, true = secrets, restored(result, values)
        # A replay may be given a plain word in place of the key, which could not be found again in the state.
        return true if secrets.mask(true) == result or not any(map(is_plain_word, values.values())) else result


def learn_live_secrets(secrets: Secrets) -> None:
    """A resumed run has not seen the `SecretStr`s that its earlier steps passed, and the log cannot tell it."""
    for each in gc.get_objects():
        if type(each) in (SecretStr, SecretBytes) and vars(each):
            secrets.add(revealed(each), "SecretStr")
