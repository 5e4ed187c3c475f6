"""Lays out boxes and arrows in rows, from top to bottom, for graphs and for lineage."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

MOST_BOXES, MOST_ARROWS = 120, 300

WIDTH, HEIGHT = 216, 58
_GAP, _ROW, _MARGIN, _LANE, _PASSING = 24, 108, 8, 22, 28


class Box(NamedTuple):
    key: Hashable
    title: str
    note: str
    tone: str = "plain"
    address: str | None = None
    #: Drawn dashed: something that is gone, or that was passed over.
    faint: bool = False
    marked: bool = False


class Arrow(NamedTuple):
    source: Hashable
    target: Hashable
    label: str = ""
    #: Leads back up. The other arrows must form no cycle.
    back: bool = False


class Line(NamedTuple):
    arrow: Arrow
    path: str
    label_x: float
    label_y: float


@dataclass(frozen=True)
class Picture:
    width: float
    height: float
    #: Each with its top left corner.
    boxes: list[tuple[Box, float, float]]
    lines: list[Line]
    box_width = WIDTH
    box_height = HEIGHT


@dataclass(eq=False)
class _Slot:
    """A place in a row: for a box, or for an arrow that passes through."""

    row: int
    width: float
    centre: float = 0

    @property
    def top(self) -> float:
        return _MARGIN + self.row * _ROW


def draw(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> Picture | None:
    """`None` if there is nothing to draw, or more than anyone could read."""
    if not boxes or len(boxes) > MOST_BOXES or len(arrows) > MOST_ARROWS:
        return None
    forward = [arrow for arrow in arrows if not arrow.back]
    slots = _slots(boxes, forward)
    chains = [_chain(slots[arrow.source], slots[arrow.target]) for arrow in forward]
    every = [*slots.values(), *(slot for chain in chains for slot in chain[1:-1])]
    _arrange(every, [pair for chain in chains for pair in pairwise(chain)])
    right = max(slot.centre + slot.width / 2 for slot in every)
    lines = [_down(arrow, chain) for arrow, chain in zip(forward, chains, strict=True)]
    for arrow in arrows:
        if arrow.back:
            right += _LANE
            lines.append(_up(arrow, slots[arrow.source], slots[arrow.target], right))
    return Picture(
        right + _MARGIN,
        max(slot.top for slot in every) + HEIGHT + _MARGIN,
        [(box, slots[box.key].centre - WIDTH / 2, slots[box.key].top) for box in boxes],
        lines,
    )


def _slots(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> dict[Hashable, _Slot]:
    """Each box goes one row below the lowest that points to it."""
    sources: dict[Hashable, list[Hashable]] = {box.key: [] for box in boxes}
    for arrow in arrows:
        sources[arrow.target].append(arrow.source)
    rows: dict[Hashable, int] = {}
    for key in TopologicalSorter(sources).static_order():
        rows[key] = 1 + max((rows[source] for source in sources[key]), default=-1)
    return {box.key: _Slot(rows[box.key], WIDTH) for box in boxes}


def _chain(source: _Slot, target: _Slot) -> list[_Slot]:
    return [source, *(_Slot(row, _PASSING) for row in range(source.row + 1, target.row)), target]


def _arrange(slots: list[_Slot], links: list[tuple[_Slot, _Slot]]) -> None:
    """Sweeps down and up, moving each slot towards those that it is linked to."""
    rows: defaultdict[int, list[_Slot]] = defaultdict(list)
    above: defaultdict[_Slot, list[_Slot]] = defaultdict(list)
    below: defaultdict[_Slot, list[_Slot]] = defaultdict(list)
    for slot in slots:
        rows[slot.row].append(slot)
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)
    for neighbours in (above, below, above):
        for number in sorted(rows, reverse=neighbours is below):
            wishes = {
                slot: fmean(each.centre for each in neighbours[slot] or [slot])
                for slot in rows[number]
            }
            rows[number].sort(key=wishes.__getitem__)
            _pack(rows[number], wishes)
    left = min(slot.centre - slot.width / 2 for slot in slots)
    for slot in slots:
        slot.centre = round(slot.centre - left + _MARGIN)


def _pack(row: list[_Slot], wishes: dict[_Slot, float]) -> None:
    """Places slots near their wanted positions: the mean of packing right and packing left."""
    rightwards, leftwards = dict(wishes), dict(wishes)
    pairs = [(one, other, (one.width + other.width) / 2 + _GAP) for one, other in pairwise(row)]
    for one, other, apart in pairs:
        rightwards[other] = max(rightwards[other], rightwards[one] + apart)
    for one, other, apart in reversed(pairs):
        leftwards[one] = min(leftwards[one], leftwards[other] - apart)
    for slot in row:
        slot.centre = (rightwards[slot] + leftwards[slot]) / 2


def _down(arrow: Arrow, chain: list[_Slot]) -> Line:
    def port(box: _Slot, other: _Slot) -> float:
        """Leans towards the other end, so that several arrows do not meet in one point."""
        lean = (other.centre - box.centre) / 4
        return box.centre + round(max(-WIDTH / 3, min(lean, WIDTH / 3)))

    xs = [port(chain[0], chain[1]), *(slot.centre for slot in chain[1:-1])]
    xs.append(port(chain[-1], chain[-2]))
    path = f"M{xs[0]},{chain[0].top + HEIGHT}"
    for (start, end), slot in zip(pairwise(xs), chain[1:], strict=True):
        middle = slot.top - (_ROW - HEIGHT) / 2
        path += f" C{start},{middle} {end},{middle - 6} {end},{slot.top - 8}"
        path += f" V{slot.top - 1 if slot is chain[-1] else slot.top + HEIGHT}"
    return Line(arrow, path, (xs[0] + xs[1]) / 2, chain[1].top - (_ROW - HEIGHT) / 2)


def _up(arrow: Arrow, source: _Slot, target: _Slot, lane: float) -> Line:
    leaves, arrives = source.top + HEIGHT * 0.7, target.top + HEIGHT * 0.3
    path = (
        f"M{source.centre + WIDTH / 2},{leaves} H{lane - 8} q8,0 8,-8"
        f" V{arrives + 8} q0,-8 -8,-8 H{target.centre + WIDTH / 2 + 1}"
    )
    return Line(arrow, path, lane, (leaves + arrives) / 2)
