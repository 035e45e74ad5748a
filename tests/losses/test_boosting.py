"""The recipes in the docs, as they stand, give the model of each booster's built-in objective."""

import re
from pathlib import Path

import numpy as np
import pytest

PAGE = Path(__file__).resolve().parents[2] / "docs" / "losses.md"
pytestmark = pytest.mark.process  # the boosters bring OpenMP runtimes of their own


def recipe(library):
    """The names that the page's block for this library defines."""
    pytest.importorskip(library)
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    (code,), names = [block for block in blocks if f"import {library}" in block], {}
    exec(code, names)
    return names


@pytest.fixture(params=["unweighted", "weighted"])
def data(request, rng, n_classes):
    """Rows whose last class is rare, so that the starting score matters."""
    X = rng.normal(size=(2000, 4))
    y = (X[:, :n_classes] + rng.gumbel(size=(2000, n_classes)) - 4 * np.eye(n_classes)[-1]).argmax(
        1
    )
    return X, y, rng.lognormal(size=len(y)) if request.param == "weighted" else None


@pytest.mark.parametrize("n_classes", [2, 3])
def test_xgboost(data, n_classes):
    names, (X, y, weights) = recipe("xgboost"), data
    xgb, settings = names["xgb"], {"max_depth": 3, "nthread": 1}
    built_in = (
        {"objective": "multi:softprob", "num_class": 3}
        if n_classes > 2
        else {"objective": "binary:logistic"}
    )
    own = xgb.train(settings | built_in, xgb.DMatrix(X, y, weight=weights), 10)
    ours = names["train_xgboost"](settings, xgb.DMatrix(X, y, weight=weights), n_classes, 10)
    np.testing.assert_allclose(*(model.predict(xgb.DMatrix(X)) for model in (ours, own)), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_lightgbm(data, n_classes):
    names, (X, y, weights) = recipe("lightgbm"), data
    lgb, settings = names["lgb"], {"num_leaves": 8, "num_threads": 1, "verbose": -1}
    built_in = (
        {"objective": "multiclass", "num_class": 3} if n_classes > 2 else {"objective": "binary"}
    )
    own = lgb.train(settings | built_in, lgb.Dataset(X, y, weight=weights), 10)
    ours, start = names["train_lightgbm"](settings, X, y, weights, n_classes, 10)
    np.testing.assert_allclose(ours.predict(X) + start, own.predict(X, raw_score=True), atol=1e-5)
