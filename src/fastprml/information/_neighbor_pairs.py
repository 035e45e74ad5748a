"""The mutual information of columns with one partner at a time, from nearest neighbours."""

from dataclasses import dataclass, replace

import numpy as np

from fastprml._arrays import Array
from fastprml._input.containers import Column
from fastprml._input.labels import refuse_present_gaps
from fastprml._input.options import CountingNanPolicy
from fastprml._input.tables import Frame
from fastprml._lazy import lazy
from fastprml._run.helpers import map_blocks
from fastprml.information._chance import are_significant
from fastprml.information._column_rule import FEW_VALUES, Target, target_is_labels
from fastprml.information._coordinates import Coordinate, as_coordinate
from fastprml.information._neighbors import information


@dataclass(frozen=True)
class NeighborPairs:
    """What `Pairs` is to bins. It holds the coordinates of no more columns than it is asked of."""

    frame: Frame
    named: set[int]  # the columns that are labels
    present: Array | None  # the rows that have any weight, if some have none
    nan_policy: CountingNanPolicy
    k: int

    def _coordinate(self, column: Column, name: str, is_labels: bool) -> Coordinate:
        coordinate = as_coordinate(column, name, is_labels, self.present)
        if coordinate.gaps is not None and self.nan_policy == "raise":
            refuse_present_gaps(column, name, coordinate.gaps, self.present)
        return coordinate

    def variable(self, j: int, column: Column | None = None) -> Coordinate:
        return self._coordinate(column or self.frame.column(j), self.frame.name(j), j in self.named)

    def target(self, column: Column, target: Target) -> Coordinate:
        y = self._coordinate(column, "y", target == "labels")
        if y.gaps is not None and y.gaps.all():
            raise ValueError("y is missing in every row. Pass some values.")
        whole, distinct = y.most_classes > 0, y.distinct - (y.gaps is not None)
        are_classes = target_is_labels(
            numeric=not y.is_labels, distinct=distinct, whole=whole, bins=None, target=target
        )
        return replace(
            y, most_classes=min(FEW_VALUES, len(y.values) // 2) * (are_classes and whole)
        )

    @lazy
    def varies(self) -> Array:
        """Which columns are not constant."""

        def varies(j: int, column: Column) -> bool:
            x = self.variable(j, column)
            return x.distinct - (x.gaps is not None and self.nan_policy == "omit") > 1

        return np.array(self.frame.map_columns(varies, range(self.frame.width)))

    def partner(self, j: int, y: Coordinate | None) -> Coordinate:
        return self.variable(j)

    def relevance(self, y: Coordinate) -> tuple[Array, Array]:
        """I[x; y] for each column x, and whether that is beyond the estimate's noise."""
        nats = self.against(np.arange(self.frame.width), y)
        deviation = (self.k * len(y.values)) ** -0.5  # under independence, or a little over
        return nats, are_significant(nats, np.array(deviation), len(y.values))

    def _between(self, *variables: Coordinate) -> float:
        gaps = [own.gaps for own in variables if own.gaps is not None]
        if gaps and self.nan_policy == "omit":
            complete = ~np.logical_or.reduce(gaps)
            variables = tuple(own.at(complete) for own in variables)
        x, y, *z = variables
        return information([x], [y], z, self.k)

    def against(self, chosen: Array, y: Coordinate, z: Coordinate | None = None) -> Array:
        """I[x; y], or I[x; y | z], for each chosen column x."""
        columns, partners = chosen.tolist(), [y] if z is None else [y, z]

        def score(i: int, column: Column) -> float:
            return self._between(self.variable(columns[i], column), *partners)

        return np.array(self.frame.map_columns(score, columns))

    def matrix(self) -> Array:
        """I[x; y] for all pairs of columns."""
        width = self.frame.width
        variables = self.frame.map_columns(self.variable, range(width))
        nats = np.empty((width, width))

        def fill(i: int, _: int) -> None:
            nats[i, i:] = nats[i:, i] = [self._between(variables[i], y) for y in variables[i:]]

        map_blocks(fill, width, 1)
        return nats
