"""The terms of a polynomial in several variables."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import Array
from fastprml._input.options import whole_number

MAX_TERMS = 5000

# Columns of the tree. A term is its parent times a factor in one variable, whose power it raises
# to POWER. Column LOWER + v names the term with one power fewer of variable v, or is -1.
PARENT, VARIABLE, POWER, LOWER = range(4)


class Monomials(NamedTuple):
    powers: Array  # (terms, variables)
    tree: Array  # (terms, LOWER + variables)


def polynomial_term_count(n_variables: int, degree: int) -> int:
    """The number of coefficients of total degree M in D variables: ``(D + M)! / (D! M!)``.

    Parameters
    ----------
    n_variables, degree : int
        D and M.

    Returns
    -------
    int
        The constant term is counted.

    Examples
    --------
    >>> fp.polynomial_term_count(10, 3)
    286
    """
    degree = whole_number(degree, "degree")
    return math.comb(whole_number(n_variables, "n_variables") + degree, degree)


@functools.lru_cache(maxsize=4)
def monomials(variables: int, degree: int) -> Monomials:
    """By total degree, and within one as scikit-learn's ``PolynomialFeatures`` has them."""
    if (count := polynomial_term_count(variables, degree)) > MAX_TERMS:
        raise ValueError(
            f"Degree {degree} in {variables} variables has {count} terms, over the limit of "
            f"{MAX_TERMS}. Lower the degree, or pass fewer columns of X."
        )
    powers = np.zeros((count, variables), np.int16)
    tree = np.full((count, LOWER + variables), -1, np.int16)
    numbers: dict[tuple[int, ...], int] = {(): 0}
    for total in range(1, degree + 1):
        for factors in itertools.combinations_with_replacement(range(variables), total):
            term = numbers[factors] = len(numbers)
            for variable in set(factors):
                at = factors.index(variable)
                powers[term, variable] = factors.count(variable)
                tree[term, LOWER + variable] = numbers[factors[:at] + factors[at + 1 :]]
            last = factors[-1]
            tree[term, :LOWER] = tree[term, LOWER + last], last, powers[term, last]
    powers.flags.writeable = tree.flags.writeable = False
    return Monomials(powers, tree)
