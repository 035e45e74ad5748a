"""L-BFGS for a smooth convex function, from a given guess at the inverse Hessian.

SciPy's takes no such guess, and on a million parameters its own steps cost more than the function.
"""

import numpy as np

from fastprml._arrays import Array
from fastprml.sklearn._objective import Objective

_MEMORY, _LONG = 10, 2**17  # steps; half as many where they are so long that reading them counts
_SUFFICIENT = 1e-4  # the share of the promised decrease that a step must give
_MOST_TRIALS = 40


def minimize(
    objective: Objective, point: Array, tol: float, max_iter: int
) -> tuple[Array, int, float]:
    """The last point, the number of steps, and the size of the gradient there."""
    memory = _MEMORY if len(point) < _LONG else _MEMORY // 2
    steps, changes = np.empty((2, memory, len(point)), point.dtype)  # rings, of s and of y
    products, ring = np.zeros((memory, memory)), list[int]()  # sᵢ·yⱼ; the oldest place first
    value, grad = objective(point)
    for iteration in range(max_iter + 1):
        if (size := objective.size(grad)) <= tol or iteration == max_iter:
            break
        precondition = objective.inverse_hessian(point, value)
        if ring:
            # The two-loop recursion, with each loop as a triangular solve.
            s, y, last = steps[: len(ring)], changes[: len(ring)], ring[-1]
            inverse = np.linalg.inv(products[: len(ring), : len(ring)]).astype(point.dtype)
            alpha = inverse @ (s @ grad)
            direction = precondition(grad - alpha @ y)
            direction *= float(products[last, last] / (y[last] @ precondition(y[last])))
            beta = inverse.T @ (products.diagonal()[: len(ring)] * alpha - y @ direction)
            direction += beta.astype(point.dtype) @ s
        else:
            direction = precondition(grad)
        if (found := _search(objective, point, value, grad, direction)) is None:
            break
        step, point, value, new_grad = found
        change, grad = new_grad - grad, new_grad
        if step @ change > 0:  # as it is for a convex function, but for rounding
            place = ring.pop(0) if len(ring) == memory else len(ring)
            ring.append(place)
            steps[place], changes[place], products[place] = step, change, 0
            products[: len(ring), place] = steps[: len(ring)] @ change
    return point, iteration, size


def _search(
    objective: Objective, point: Array, value: float, grad: Array, direction: Array
) -> tuple[Array, Array, float, Array] | None:
    """A step against ``direction`` that goes down, its end, and the value and gradient."""
    length, slope = 1.0, float(grad @ direction)
    for _ in range(_MOST_TRIALS if slope > 0 else 0):
        step = -length * direction
        new_value, new_grad = objective(trial := point + step)
        # Near the minimum, rounding hides the decrease. Still going downhill proves it too.
        new_slope = float(new_grad @ direction)
        if new_value <= value - _SUFFICIENT * length * slope or new_slope >= _SUFFICIENT * slope:
            return step, trial, new_value, new_grad
        length *= min(0.9, max(0.1, slope / (slope - new_slope))) if new_slope < 0 else 0.5
    return None
