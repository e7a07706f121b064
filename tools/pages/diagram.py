"""Lays out a run's machine: its phases in a column, each legal move, and how often the run made it."""

from typing import NamedTuple

from .summary import RunSummary

_PHASES = 40
_MOVES = 120
_WIDTH, _HEIGHT, _PITCH = 156, 44, 72
_CLEAR, _LANE = 24, 18  # from a phase to the first lane beside it, and between lanes


class Node(NamedTuple):
    name: str
    y: int
    visits: int
    took: int


class Edge(NamedTuple):
    source: str
    target: str
    taken: int
    path: str
    x: float  # with `y`, where its count is written
    y: float
    anchor: str


class Diagram:
    """Moves onward bend to the right and moves back to the left, further out the more phases they pass."""

    width, node_height = _WIDTH, _HEIGHT

    def __init__(self, summary: RunSummary, halted: bool) -> None:
        """With `halted`, a last node says how the run stands."""
        table = summary.view.definition.phases
        names = list(dict.fromkeys([*table, *summary.visits]))  # the code may have lost a phase since
        self.nodes = [
            Node(name, place * _PITCH, summary.visits[name], summary.time_in[name])
            for place, name in enumerate(names[:_PHASES])
        ]
        self._places = {node.name: place for place, node in enumerate(self.nodes)}
        moves = list(dict.fromkeys([*summary.moves, *((phase, to) for phase in table for to in table[phase])]))
        drawn = [(one, other) for one, other in moves if one in self._places and other in self._places][:_MOVES]
        self.partial = len(drawn) < len(moves)
        self._lanes: dict[bool, list[set[int]]] = {True: [], False: []}  # on each side, the phases that a lane passes
        drawn.sort(key=lambda move: abs(self._places[move[0]] - self._places[move[1]]))
        self.edges = [self._edge(one, other, self._places[other], summary.moves[one, other]) for one, other in drawn]
        self.end = len(self.nodes) * _PITCH if halted else None
        last = summary.last_phase if summary.view.status == "finished" else summary.view.phase
        self.exit = self._edge(last, "", len(self.nodes), 1) if halted and last in self._places else None
        left, right = (self._margin(onward) for onward in (False, True))
        left, right = (max(left, right),) * 2 if max(left, right) <= 80 else (left, right)
        height = (len(self.nodes) - (not halted)) * _PITCH + _HEIGHT
        self.box = (-left, -2, left + _WIDTH + right, height + 4)

    def _margin(self, onward: bool) -> int:
        return _CLEAR + _LANE * len(self._lanes[onward])

    def _lane(self, onward: bool, one: int, other: int) -> int:
        """The innermost lane that is free between two phases."""
        lanes, passed = self._lanes[onward], set(range(min(one, other), max(one, other) + 1))
        free = next((place for place, used in enumerate(lanes) if not used & passed), min(len(lanes), 7))
        if free == len(lanes):
            lanes.append(set())
        lanes[free] |= passed
        return free

    def _edge(self, source: str, target: str, place: int, taken: int) -> Edge:
        start, stop = self._places[source] * _PITCH, place * _PITCH
        if stop - start == _PITCH:
            middle = _WIDTH // 2
            path = f"M{middle},{start + _HEIGHT}V{stop - 2}"
            return Edge(source, target, taken, path, middle + 10, start + (_HEIGHT + _PITCH) / 2 + 3, "start")
        onward = stop > start
        side, out = (_WIDTH, 1) if onward else (0, -1)
        number = self._lane(onward, self._places[source], place)
        lane = side + out * (_CLEAR + _LANE * number)
        leave, arrive = (start + 34, stop + 10) if onward else (start + 36, stop + 8)
        turn = 8 if onward else -8
        path = (
            f"M{side},{leave}H{lane - 8 * out}q{8 * out},0 {8 * out},{turn}"
            f"V{arrive - turn}q0,{turn} {-8 * out},{turn}H{side + 2 * out}"
        )
        along = turn * (3 + 2 * (number % 3))  # so that the counts of neighbouring lanes do not meet
        return Edge(source, target, taken, path, lane, start + 26 if stop == start else leave + along + 4, "middle")
