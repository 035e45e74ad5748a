from collections.abc import Callable
from typing import Protocol

from fastprml._arrays import Array
from fastprml.polynomial._records import Options, Summary, Variables

class Solver(Protocol):
    design: Array
    solution: Array
    failed_series: int
    def solve(self) -> int: ...

class Expansion(Protocol):
    def tabulate(
        self, start: int, stop: int, terms: Array | None, residuals: Array
    ) -> tuple[float, float, float]: ...
    def mix(
        self,
        start: int,
        stop: int,
        parts: Array,
        plain_size: float,
        out: Array,
        variable: int = 0,
        order: int = 0,
    ) -> None: ...
    def gram(
        self, start: int, stop: int, parts: Array | None, plain_size: float, out: Array
    ) -> tuple[float, float, float]: ...
    def exact_sums(self, start: int, stop: int, out: Array) -> None: ...

class Kernels(Protocol):
    def RangeSolver(
        self,
        x: Array,
        y: Array,
        weights: Array | None,
        weighting: int,
        omit: bool,
        options: Options,
        tolerated: int,
        starts: Array,
        stops: Array,
        own_origins: bool,
        design: Array,
        solution: Array,
    ) -> Solver: ...
    def Solver(
        self,
        x: Array,
        y: Array,
        weights: Array | None,
        weighting: int,
        omit: bool,
        options: Options,
        tolerated: int,
        pilot: Solver | None,
        variables: Variables | None,
        empty: Callable[..., Array],
    ) -> Solver: ...
    def Expansion(
        self,
        x: Array,
        y: Array,
        weights: Array | None,
        weighting: int,
        omit: bool,
        options: Options,
        tree: Array,
        basis: Array,
        start: Array | None,
        y_scale: float,
    ) -> Expansion: ...
    def evaluate(
        self,
        quantity: int,
        order: int,
        degree: int,
        unit: float,
        design: Array,
        solution: Array,
        x: Array,
        y: Array | None,
        out: Array,
    ) -> None: ...
    def choose_bases(
        self,
        x: Array,
        y: Array,
        weights: Array | None,
        weighting: int,
        omit: bool,
        options: Options,
        every_row: bool,
        ridge_margin: float,
        out: Array,
    ) -> None: ...
    def sum_ranges(
        self,
        x: Array,
        residuals: Array,
        weights: Array | None,
        weighting: int,
        options: Options,
        basis: Array,
        bounds: Array,
        out: Array,
    ) -> None: ...
    def solve_sums(
        self,
        sums: Array,
        tallies: Array,
        options: Options,
        basis: Array,
        start: Array,
    ) -> tuple[Array, Array, Array]: ...
    def merge(
        self, fits: tuple[Summary, ...], options: Options, lower_degree: bool
    ) -> tuple[Summary, int, float]: ...
    def misfit(self, degree: int, design: Array, solution: Array, x: Array, y: Array) -> float: ...
    def subtract_rows(
        self,
        high: Array,
        low: Array | None,
        targets: Array,
        sources: Array,
        factors: Array,
        start: int,
        stop: int,
    ) -> None: ...
    def evaluate_by_row(
        self,
        quantity: int,
        order: int,
        degree: int,
        unit: float,
        design: Array,
        solution: Array,
        x: Array,
        series: Array,
        out: Array,
    ) -> None: ...
    def read_backwards(
        self,
        degree: int,
        design: Array,
        solution: Array,
        reach: Array,
        series: Array,
        y: Array,
        noise: Array,
        out: Array,
    ) -> None: ...
    def standard_errors(
        self, design: Array, solution: Array, known_noise: bool, out: Array
    ) -> int: ...
