"""Masks secrets in a stream of values, where one may be split between several.

The texts that stand at the same place in successive values are read as one text. A value waits while it may hold the
beginning of a secret. Values keep their number and their shape: the placeholder goes where the secret began.
"""

from collections.abc import Iterator
from os.path import commonprefix
from typing import Any, NamedTuple

from .masking import Secrets
from .tree import Tree

_Place = tuple[str | int, ...]
_TELLING = 4  # characters from which the beginning of a secret is more than chance
_CONTEXT = 100  # characters before a plain word that can make it a credential


class _Slot(NamedTuple):
    """Where a text stands in a value."""

    box: list[Tree]
    container: Any
    key: str | int


class _Text(NamedTuple):
    """The end of the text at one place: some that is shown already, and the pieces that wait."""

    shown: str = ""
    waiting: tuple[_Slot, ...] = ()

    @property
    def whole(self) -> str:
        return self.shown + "".join(slot.container[slot.key] for slot in self.waiting)

    def keeping(self, characters: int) -> "_Text":
        """With only those pieces still waiting that hold the last characters."""
        start = len(self.waiting)
        while characters > 0 and start:
            start -= 1
            characters -= len(self.waiting[start].container[self.waiting[start].key])
        return _Text(_Text(self.shown, self.waiting[:start]).whole[-_CONTEXT:], self.waiting[start:])

    def replace(self, masked: str) -> None:
        """What `masked` shares with the start and the end stays in the pieces where it is."""
        whole, offset = self.whole, len(self.shown)
        if masked == whole:
            return
        start = len(commonprefix([whole, masked]))  # noqa: RUF071
        kept = len(commonprefix([whole[start:][::-1], masked[start:][::-1]]))  # noqa: RUF071
        end, middle, start = len(whole) - kept, masked[start : len(masked) - kept], max(start, offset)
        for _, container, key in self.waiting:
            piece = container[key]
            here = middle if offset <= start < offset + len(piece) else ""
            container[key] = piece[: max(0, start - offset)] + here + piece[max(0, end - offset) :]
            offset += len(piece)


class StreamMasker:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held: list[list[Tree]] = []  # each in a box of its own, so that a bare text has a slot too
        self._texts: dict[_Place, _Text] = {}

    def add(self, value: Tree) -> list[Tree]:
        """Gives the values that can now be shown. It may change `value`."""
        secrets = self._secrets
        if not secrets.values:
            return [value]
        self._held.append(box := [secrets.mask(value)])
        slots = dict(_slots(box, box, ()))
        for place in self._texts.keys() - slots.keys():
            if not (begun := secrets.begun_in(self._texts[place].whole)[1]):
                del self._texts[place]
            elif len(begun) < _TELLING:  # it is shown, but what may follow it is still masked
                self._texts[place] = self._texts[place].keeping(0)
        for place, slot in slots.items():
            shown, waiting = self._texts.get(place, _Text())
            text = _Text(shown, (*waiting, slot))
            text.replace(secrets.mask_text(text.whole))
            self._texts[place] = text.keeping(len(secrets.begun_in(text.whole)[1]))
        firsts = {id(text.waiting[0].box) for text in self._texts.values() if text.waiting}
        return self._release(next((at for at, each in enumerate(self._held) if id(each) in firsts), len(self._held)))

    def finish(self) -> list[Tree]:
        """The rest. A stream that was cut off may end in the middle of a secret."""
        for text in self._texts.values():
            placeholder, begun = self._secrets.begun_in(text.whole)
            if len(begun) >= 2 * _TELLING:
                text.replace(text.whole.removesuffix(begun) + placeholder)
        self._texts.clear()
        return self._release(len(self._held))

    def _release(self, count: int) -> list[Tree]:
        free, self._held = self._held[:count], self._held[count:]
        return [box[0] for box in free]


def _slots(box: list[Tree], container: Any, place: _Place) -> Iterator[tuple[_Place, _Slot]]:
    items: Any = enumerate(container) if container.__class__ is list else container.items()
    for key, item in items:
        if item.__class__ is str:
            yield (*place, key), _Slot(box, container, key)
        elif item.__class__ in (list, dict):
            yield from _slots(box, item, (*place, key))
