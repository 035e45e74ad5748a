"""Entropy and information from the distance of each row to its k-th nearest neighbour.

The box that reaches that neighbour holds a mass whose logarithm is about ψ(k) − ψ(n). Entropy
compares that with its volume, and information with the masses of its sides.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._run.memory import empty
from fastprml.information._cells import add_up, cell_keys, renumber
from fastprml.information._chance import gain
from fastprml.information._coordinates import APART, FAR, Coordinate, evenly_scaled
from fastprml.information._kernels import NEIGHBORS

Space = list[Coordinate]


class _Tree(NamedTuple):
    points: Array  # a row for each coordinate, in the tree's order
    nodes: Array

    def around(self, queries: Array, radii: Array) -> Array:
        """Two rows: the points that are under each radius, and those up to it."""
        counts = empty((2, len(radii)), FLOAT64)
        NEIGHBORS[FLOAT64].count(*self, np.ascontiguousarray(queries), radii, counts)
        return counts.astype(np.intp)


def _tree(space: Space) -> _Tree:
    points = np.array([coordinate.values for coordinate in space])
    nodes = np.empty((2 * points.shape[1], 3 + 2 * len(space)))  # mostly never touched
    return _Tree(points, NEIGHBORS[FLOAT64].build(points, nodes))


def _nearest(tree: _Tree, k: int) -> tuple[Array, Array]:
    """The distance of each point's k-th neighbour, and k: less, if its labels are too rare."""
    rows = tree.points.shape[1]
    found = empty((2, rows), FLOAT64)
    NEIGHBORS[FLOAT64].search(*tree, min(k, rows - 1), APART / 2, found)
    return found[0], found[1].astype(np.intp)


def _locate(coordinate: Coordinate, queries: Array, radii: Array) -> Array:
    bounds = empty((4, len(radii)), np.dtype(np.int64))
    NEIGHBORS[FLOAT64].locate(coordinate.ordered, queries, radii, bounds)
    return bounds


def _count(space: Space, queries: Array, radii: Array) -> Array:
    """As `_Tree.around`. With no coordinate, all the points are inside."""
    if not space:
        return np.array([[len(radii)]] * 2)
    if len(space) > 1:
        return _tree(space).around(queries, radii)
    if space[0].is_labels:  # the other margin shows where a radius is 0
        sizes = space[0].sizes.take((queries[0] / APART).astype(np.intp) + 1)
        return np.broadcast_to(sizes, (2, len(sizes)))
    bounds = _locate(space[0], queries[0], radii)
    counts = bounds[2:]
    counts -= bounds[1::-1]
    return np.maximum(counts, 0, out=counts)


def _log_share(
    tree: _Tree,
    radii: Array,
    k: Array,
    tied: Array,
    inner_share: Array,
    evidence: Array | float = 1e18,
) -> Array:
    """For the ``tied`` points, the mean logarithm of the share of its box that reaches the k-th.

    Were ties broken at random, the k-th neighbour would lie a beta-distributed part of the way
    from the box without its faces, which has ``inner_share``, to the box with them. If that share
    was counted, ``evidence`` is the number of points that it rests on.
    """
    from scipy.special import digamma

    inside, within = tree.around(tree.points[:, tied], radii[tied])
    inside = np.maximum(inside, 1)
    rank, places = np.maximum(k[tied] + 1 - inside, 1), np.maximum(within - inside, 1) + 1
    outer_share = np.where(radii[tied] > 0, np.maximum(1 - inner_share, 1e-9), 1)
    # The share itself is taken to be a beta variable, of the same mean and variance.
    part = rank / places
    mean = 1 - outer_share * (1 - part)
    # Of its two factors, the variance over the squared mean.
    spread = part / ((1 - part) * (places + 1))
    doubt = (1 - outer_share) / (outer_share * (evidence + 1))
    size = mean / ((1 - mean) * (spread + doubt + spread * doubt)) - 1
    return np.asarray(digamma(mean * size) - digamma(size))


def _as_classes(own: Space, other: Space) -> Space:
    """A column of a few whole numbers is labels, if the other side has distances to go by."""
    if len(own) > 1 or own[0].is_labels or not own[0].has_classes():
        return own
    return own if any(coordinate.has_classes() for coordinate in other) else [own[0].as_labels]


def _without_lone_labels(spaces: list[Space]) -> list[Space]:
    """A row whose labels no other has can have no neighbour, so Ross leaves it out."""
    labels = [c for space in spaces for c in space if c.is_labels]
    if not labels or (len(labels) == 1 and 1 not in labels[0].sizes):
        return spaces
    codes = tuple(coordinate.codes() for coordinate in labels)
    groups = renumber(*cell_keys(codes, tuple(int(own.max()) + 1 for own in codes)))[0]
    if not (lone := np.bincount(groups) == 1).any():
        return spaces
    kept = ~lone[groups]
    return [[coordinate.at(kept) for coordinate in space] for space in spaces]


def _without_copies(spaces: list[Space]) -> list[Space]:
    """Resampling repeats whole rows, and a row beside its copy would read as dependence.

    They show as fractions that seldom repeat, and never without all the rest of their row.
    """
    coordinates = [c for space in spaces for c in space]
    finest = max(coordinates, key=lambda c: 0 if c.is_labels or c.most_classes else c.distinct)
    rows = len(finest.values)
    if finest.is_labels or finest.most_classes or not rows / 4 <= finest.distinct < rows:
        return spaces
    ordered = finest.ordered
    repeats = np.flatnonzero((ordered[1:] == ordered[:-1]) & (abs(ordered[1:]) < FAR))

    def are_copies(first: Array, second: Array) -> bool:
        return all((c.values[first] == c.values[second]).all() for c in coordinates)

    if not len(repeats):
        return spaces
    one_value = np.flatnonzero(finest.values == ordered[repeats[0]])  # which mostly spares a sort
    if not are_copies(one_value[:1], one_value):
        return spaces
    order = finest.values.argsort()
    if not are_copies(order[repeats], order[repeats + 1]):
        return spaces
    kept = np.ones(rows, bool)
    kept[order[repeats]] = False
    return [[replace(c, values=c.values[kept], gaps=None) for c in space] for space in spaces]


def _of_labels(spaces: list[Space]) -> float:
    """There is no distance to go by, so this is the information beyond chance."""
    codes = [tuple(coordinate.codes() for coordinate in space) for space in spaces if space]
    keys = [renumber(*cell_keys(own, tuple(int(c.max()) + 1 for c in own))) for own in codes]
    indices, shape = zip(*keys, strict=True)
    return gain(add_up(indices, None, shape)).nats


def information(x: Space, y: Space, z: Space, k: int) -> float:
    """I[x; y | z] in nats, where z may be empty."""
    if not len(x[0].values):
        return 0.0
    if all(coordinate.is_labels for coordinate in (*x, *y, *z)):
        return _of_labels([x, y, z])
    x, y, z = _without_lone_labels([_as_classes(x, y), _as_classes(y, x), z])
    rows = len(x[0].values)
    x, y, z = ([c for c in space if rows and c.distinct > 1] for space in (x, y, z))
    if not (x and y):
        return 0.0
    dimensions = sum(not c.is_labels for c in (*x, *y, *z))
    x, y, z = _without_copies([[c.spread_out(dimensions) for c in space] for space in (x, y, z)])
    tree = _tree(x + z + y)  # in which order each margin's coordinates are together
    radii, ks = _nearest(tree, k)
    points, start, stop, rows = tree.points, len(x), len(x + z), len(radii)
    margins = [(x + z, points[:stop]), (z + y, points[start:]), (z, points[start:stop])]
    with_x, with_y, neither = (_count(space, queries, radii) for space, queries in margins)
    psi = y[0].digammas
    log_masses = psi.take(with_x[0]) + psi.take(with_y[0]) - psi.take(neither[0])
    # Without ties, only the neighbour itself is on a face of the box.
    tied = np.flatnonzero((with_x[1] - with_x[0] > 1) | (with_y[1] - with_y[0] > 1))
    if len(tied):
        counts = np.array(
            [np.broadcast_to(c, (2, rows))[:, tied] for c in (with_x, with_y, neither)]
        )
        inside, within = counts.swapaxes(0, 1)
        shares = np.where(inside < within, np.maximum(inside - 1, 1e-9) / within, 1)
        inner_share = np.minimum(shares[0] * shares[1] / shares[2], 1)
        evidence = np.where(inside < within, within, rows).min(axis=0)
        log_masses[tied] = [1, 1, -1] @ psi.take(within)
        log_masses[tied] += _log_share(tree, radii, ks, tied, inner_share, evidence)
    return max(float(((psi.take(ks) - log_masses) * (ks > 0)).mean()), 0.0)


def entropy(space: Space, k: int) -> float:
    """In nats, by Kozachenko and Leonenko. A value that repeats was rounded, and fills a cell."""
    if any(coordinate.distinct == 1 for coordinate in space):
        return -math.inf
    space = evenly_scaled(space)
    tree, rows = _tree(space), len(space[0].values)
    radii, ks = _nearest(tree, k)
    log_volumes = np.zeros((2, rows))  # of each box without its faces, and with them
    tied = radii == 0
    with np.errstate(divide="ignore"):
        for coordinate, queries in zip(space, tree.points, strict=True):
            if coordinate.distinct == rows:
                log_volumes += np.log(2 * radii)
                continue
            bounds = _locate(coordinate, queries, radii)
            sides = abs(_cell_walls(coordinate.ordered)[bounds] - queries)
            sides = np.where(np.isnan(sides), radii, sides)
            widths = sides[2:] + sides[1::-1]
            log_volumes += np.log(widths)
            tied |= widths[0] < widths[1]
    inner, outer = log_volumes
    outer[tied] += _log_share(tree, radii, ks, tied, np.exp(inner[tied] - outer[tied]))
    psi = space[0].digammas
    return float(psi[rows] - psi[ks[0]] + outer.mean()) + sum(c.log_unit for c in space)


def _cell_walls(ordered: Array) -> Array:
    """Before each sorted value and after the last, the point halfway to the next different one.

    Between values that do not repeat there is no sign of rounding, and the wall is NaN.
    """
    lowest, highest = ordered[0], ordered[-1]
    second = ordered[ordered.searchsorted(lowest, "right")]
    last_but_one = ordered[ordered.searchsorted(highest) - 1]
    padded = np.concatenate([[2 * lowest - second], ordered, [2 * highest - last_but_one]])
    repeats = np.pad(ordered[1:] == ordered[:-1], 2)
    return np.where(repeats[:-2] | repeats[2:], (padded[1:] + padded[:-1]) / 2, np.nan)
