"""A few marks along the rounds of a fit, from which its course can be drawn."""

from itertools import pairwise

#: The number of rounds played, and then whatever else the model notes of its state.
Mark = tuple[float, ...]

_MARKS = 48
_LONG_BLOCK = 2**14  # rounds; sums over so many are smooth, and the block is dearer to cut
_MOST_SLICES = 1024  # of columns, in one block: each has a cost that does not shrink with it


def pieces(played: int, rounds: int, columns: int) -> list[slice]:
    """How to cut a block that follows `played` rounds of this fit. All but the first few stay whole."""
    share = (rounds / max(played + rounds, 1)) ** (2 if rounds > _LONG_BLOCK else 1)
    count = max(min(int(_MARKS * share), rounds, _MOST_SLICES // columns), 1)
    return [slice(*ends) for ends in pairwise(rounds * index // count for index in range(count + 1))]


def thinned(trail: list[Mark]) -> list[Mark]:
    """Both ends, and marks that are spread evenly between them."""
    if len(trail) <= 2 * _MARKS:
        return trail
    first, span = trail[0][0], max(trail[-1][0] - trail[0][0], 1)
    return [trail[0], *{(mark[0] - first) * _MARKS // span: mark for mark in trail[1:]}.values()]
