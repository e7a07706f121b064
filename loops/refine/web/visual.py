"""How like a target screenshot a page looks, and which of its elements to move or recolour."""

import io
import math
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....engine import BadInput
from ...extras import needs_extra
from .browser import Browser, Visit
from .checks import PageValidator, inspect

Pixels = NDArray[np.int16]
Mask = NDArray[np.bool_]
Box = tuple[int, int, int, int]  # x, y, width, height

_SAME = 4  # of 255 in each channel: what compression and colour profiles may change
_UNLIKE = 64  # a pixel this far off scores nothing
_EDGE = 12  # the step between neighbours that makes an edge
_SLACK = 2  # pixels by which an edge may be off
_SMALLEST = 12  # pixels a side; anything thinner is text or a border
_SQUARE = 16  # pixels a side, of the smallest area that can be plainly wrong
_FAR_OFF = 40  # of 255, in a square's mean colour
_LONE_DETAIL = 0.2  # of a square's pixels, that are edges far from any in the other image
_WRONG_AREA = 0.8  # what is left of the score of a page that has such an area


class Block(NamedTuple):
    name: str
    box: Box
    colour: tuple[int, ...]


def likeness(browser: Browser, target: str | Path | bytes, *, scale: float = 1) -> PageValidator:
    """A validator of how much a page looks like a picture.

    Half of the score is for edges within 2 pixels of the picture's, and half is for colours. The page loses a fifth of
    its score if an area of 16 by 16 pixels is plainly wrong, as with a missing button. The feedback names blocks of
    flat colour that are misplaced, miscoloured or missing. For text and pictures it gives the area that differs most.

    Args:
        browser: The browser to open the page in. Its window gets the picture's size.
        target: The picture, as an image file or its bytes.
        scale: The picture's pixels to one CSS pixel. That is 2 for a screenshot from a high-density screen.
    """
    with needs_extra("playwright"):
        import_module("PIL")
    if not 0 < scale < math.inf:
        raise BadInput(f"a screenshot's scale must be above 0, not {scale!r}")

    @cache
    def wanted() -> tuple[Pixels, list[Block]]:
        """Read at the first validation, so that a replay does not need the file."""
        pixels = read_image(target, scale)
        return pixels, _blocks(pixels)

    def look(visit: Visit) -> tuple[bytes, list[Block]]:
        shot = visit.page.screenshot(animations="disabled")
        return shot, [Block(name, tuple(box), tuple(colour)) for name, box, colour in inspect(visit, "boxes")]

    def check_likeness(html: str) -> dict[str, Any]:
        goal, blocks = wanted()
        shot, elements = browser.visit(html, look, (goal.shape[1], goal.shape[0]))
        seen = read_image(shot)
        wrong = np.clip((_distance(seen, goal) - _SAME) / (_UNLIKE - _SAME), 0, 1)
        score = (_edge_overlap(seen, goal) + 1 - float(wrong.mean())) / 2
        advice = list(_advice(elements, blocks, seen, goal))[:50]
        if (area := _plainly_wrong(seen, goal)) is not None:
            score *= _WRONG_AREA
            advice = advice or [f"the area {_place(area)} is plainly not as in the target"]
        return {"confidence": score, "feedback": advice or list(_worst_area(wrong))}

    return check_likeness


def read_image(source: str | Path | bytes, scale: float = 1) -> Pixels:
    """Red, green and blue by row and column, with anything transparent on white."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as opened:
            if opened.width * opened.height > 40_000_000:
                raise Image.DecompressionBombError("it has more than 40 million pixels")
            image = Image.alpha_composite(Image.new("RGBA", opened.size, "white"), opened.convert("RGBA"))
    except (OSError, Image.DecompressionBombError) as error:
        named = "" if isinstance(source, bytes) else f" {source}"
        raise BadInput(f"the screenshot{named} cannot be read as an image: {error}") from None
    size = (max(1, round(image.width / scale)), max(1, round(image.height / scale)))
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BOX), dtype=np.int16)  # pyright: ignore[reportUnknownMemberType]


def _distance(one: Pixels, other: Pixels | tuple[int, ...]) -> Pixels:
    gap = np.abs(one - np.asarray(other, dtype=np.int16))
    return np.maximum(np.maximum(gap[..., 0], gap[..., 1]), gap[..., 2])


def _edge_overlap(seen: Pixels, goal: Pixels) -> float:
    """The share of both images' edge pixels that have one of the other's close by."""
    ours, theirs = _edges(seen), _edges(goal)
    total = int(ours.sum() + theirs.sum())
    return int((ours & _widened(theirs)).sum() + (theirs & _widened(ours)).sum()) / total if total else 1.0


def _edges(pixels: Pixels) -> Mask:
    corner = pixels[:-1, :-1]
    return (_distance(corner, pixels[1:, :-1]) > _EDGE) | (_distance(corner, pixels[:-1, 1:]) > _EDGE)


def _plainly_wrong(seen: Pixels, goal: Pixels) -> Box | None:
    """A small square, if there is one, whose mean colour is far off or that has detail in only one of the images.

    Anti-aliasing, and a shift of a pixel or two, move colour about within a square and change neither.
    """
    side = _SQUARE
    if min(seen.shape[:2]) <= side + 2 * _SLACK:
        return None
    ours, theirs = (_square_means(each.astype(np.float32)) for each in (seen, goal))
    rows, columns = ours.shape[0] - 2 * _SLACK, ours.shape[1] - 2 * _SLACK
    middle = ours[_SLACK:-_SLACK, _SLACK:-_SLACK]
    shifts = [(y, x) for y in range(2 * _SLACK + 1) for x in range(2 * _SLACK + 1)]
    off = np.full((rows, columns), np.inf, np.float32)
    for y, x in shifts:
        np.minimum(off, np.abs(middle - theirs[y : y + rows, x : x + columns]).max(axis=2), out=off)
    our_edges, their_edges = _edges(seen), _edges(goal)
    lone = (our_edges & ~_widened(_widened(their_edges))) | (their_edges & ~_widened(_widened(our_edges)))
    for measure, limit in ((off, _FAR_OFF), (_square_means(lone.astype(np.float32)), _LONE_DETAIL)):
        if measure.max() > limit:
            y, x = divmod(int(measure.argmax()), measure.shape[1])
            return x, y, side, side
    return None


def _square_means(values: NDArray[np.float32]) -> NDArray[np.float32]:
    for _ in range(2):
        sums = np.cumsum(values, axis=0, dtype=np.float64)
        values = ((sums[_SQUARE:] - sums[:-_SQUARE]) / _SQUARE).astype(np.float32).swapaxes(0, 1)
    return values


def _widened(mask: Mask) -> Mask:
    wide = mask.copy()
    for view in (wide, wide.T):
        for _ in range(_SLACK):
            view[1:] |= view[:-1].copy()
            view[:-1] |= view[1:].copy()
    return wide


def _colours(pixels: Pixels) -> list[tuple[int, ...]]:
    """The commonest colours, commonest first."""
    values, counts = np.unique(pixels[::2, ::2].astype(np.int32) @ np.array([65536, 256, 1]), return_counts=True)
    found: list[tuple[int, ...]] = []
    for index in np.argsort(-counts, kind="stable")[:24]:
        colour = tuple(int(values[index]).to_bytes(3))
        if all(_gap(colour, other) > 2 * _SAME for other in found):
            found.append(colour)
    return found


def _blocks(pixels: Pixels) -> list[Block]:
    """The rectangles of flat colour in an image, other than its background."""
    background = _background(pixels)
    blocks: list[Block] = []
    for colour in _colours(pixels):
        if colour != background:
            off = _distance(pixels, colour)
            blocks += [Block("", box, colour) for box in _cut(off <= _SAME, 0, 0) if _is_flat(off[_area(box)])]
    return blocks


def _is_flat(off: Pixels) -> bool:
    """A large letter does not fill its outline, and a band of a gradient has few pixels of just its colour."""
    outline = np.concatenate([off[0], off[-1], off[:, 0], off[:, -1]])
    filled = (off <= _SAME).mean()
    return bool((outline <= _SAME).mean() > 0.6 and filled > 0.3 and (off <= 1).mean() > 0.6 * filled)


def _area(box: Box) -> tuple[slice, slice]:
    x, y, width, height = box
    return slice(y, y + height), slice(x, x + width)


def _background(pixels: Pixels) -> tuple[int, ...]:
    """Of the commonest colours, the one most seen along the sides and the bottom, where a header does not count."""
    rim = np.concatenate([pixels[:, 0], pixels[:, -1], pixels[-1]])
    return max(_colours(pixels), key=lambda colour: int((_distance(rim, colour) <= _SAME).sum()))


def _cut(mask: Mask, x: int, y: int) -> Iterator[Box]:
    """Split along empty rows and columns until nothing splits."""
    height, width = mask.shape
    rows, columns = _spans(mask.sum(axis=1)), _spans(mask.sum(axis=0))
    if rows != [(0, height)]:
        for start, end in rows:
            yield from _cut(mask[start:end], x, y + start)
    elif columns != [(0, width)]:
        for start, end in columns:
            yield from _cut(mask[:, start:end], x + start, y)
    else:
        yield x, y, width, height


def _spans(counts: NDArray[np.int_]) -> list[tuple[int, int]]:
    bounds: list[int] = np.flatnonzero(np.diff(counts > 0, prepend=False, append=False)).tolist()
    return [(start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True) if end - start >= _SMALLEST]


def _gap(one: tuple[int, ...], other: tuple[int, ...]) -> int:
    return max(abs(a - b) for a, b in zip(one, other, strict=True))


def _unlikeness(element: Block, block: Block) -> float:
    """Near 0 for the same block. Sizes compare as ratios, so that a small button is not taken for a banner."""
    (x, y, width, height), (to_x, to_y, to_width, to_height) = element.box, block.box
    size = abs(math.log(width / to_width)) + abs(math.log(height / to_height))
    return size + math.hypot(x - to_x, y - to_y) / 200 + _gap(element.colour, block.colour) / 255


def _advice(elements: list[Block], blocks: list[Block], seen: Pixels, goal: Pixels) -> Iterator[str]:
    background, wanted = _background(seen), _background(goal)
    if _gap(background, wanted) > _SAME:
        yield f"body has the background {_hex(background)}, and should have {_hex(wanted)}"
    elements = [each for element in elements if (each := _on_screen(element, goal))]
    pairs: dict[Block, Block] = {}
    for _, element, block in sorted((_unlikeness(each, block), each, block) for each in elements for block in blocks):
        if element not in pairs and block not in pairs.values():
            pairs[element] = block
    differs = _distance(seen, goal) > _SAME
    for element in elements:
        # Where the pixels already agree, a match is wrong or beside the point.
        if (block := pairs.get(element)) and any(differs[_area(each.box)].any() for each in (element, block)):
            if _gap(element.box, block.box) > 1:
                yield f"{element.name} is {_place(element.box)}, and should be {_place(block.box)}"
            if _gap(element.colour, block.colour) > _SAME:
                yield f"{element.name} has the background {_hex(element.colour)}, and should have {_hex(block.colour)}"
    for block in blocks:
        if block not in pairs.values() and differs[_area(block.box)].mean() > 0.5:
            yield f"a block of {_hex(block.colour)} is missing: it should be {_place(block.box)}"


def _on_screen(element: Block, window: Pixels) -> Block | None:
    """The part of an element that a screenshot shows. One wholly outside stays whole, to be moved in."""
    x, y, width, height = element.box
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, window.shape[1]), min(y + height, window.shape[0])
    if right > left and bottom > top:
        element = element._replace(box=(left, top, right - left, bottom - top))
    return element if min(element.box[2:]) >= _SMALLEST else None


def _worst_area(wrong: NDArray[np.floating[Any]]) -> Iterator[str]:
    side = 80
    cells = [(x, y) for y in range(0, wrong.shape[0], side) for x in range(0, wrong.shape[1], side)]
    amount, x, y = max((float(wrong[y : y + side, x : x + side].sum()), x, y) for x, y in cells)
    if amount:
        yield f"text or detail differs from the target, most in the area {_place((x, y, side, side))}"


def _place(box: Box) -> str:
    return "{2}x{3} at ({0}, {1})".format(*box)


def _hex(colour: tuple[int, ...]) -> str:
    return "#" + bytes(colour).hex()
