"""The native modules of this topic."""

from typing import TYPE_CHECKING

from fastprml._run.builds import Builds

if TYPE_CHECKING:
    from fastprml._native.decision import decisions, regression

DECISIONS: "Builds[decisions.Kernels]" = Builds("decisions")
REGRESSION: "Builds[regression.Kernels]" = Builds("regression")
