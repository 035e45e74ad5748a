"""Rank the columns of a messy table by what they tell of a target, test them, and choose a few.

The table is generated, so the answer is known: whether a customer leaves depends on the plan, on
a rare complaint, and on the months of service, though not in a straight line.
"""

import numpy as np
import pandas as pd

import fastprml as fp


def customers(n: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    plan = rng.choice(["basic", "family", "business"], n)
    months = rng.uniform(0, 60, n)
    complained = rng.random(n) < 0.05
    logit = -2.5 + 1.2 * (plan == "basic") + 3 * complained + 2.5 * (months / 30 - 1) ** 2
    table = pd.DataFrame(
        {
            "income": rng.integers(20_000, 200_000, n),  # noise, stored as integers
            "postcode": pd.Categorical(rng.integers(0, 2000, n)),  # noise, with many levels
            "plan": np.where(rng.random(n) < 0.1, None, plan),  # strings, with gaps
            "months": months,
            "days": (months * 30.4).round(),  # the same thing again
            "complained": complained * 1.0,  # a rare flag, stored as floats
        }
    )
    return table, rng.random(n) < fp.sigmoid(logit)


def main() -> None:
    X, left = customers(20_000, np.random.default_rng(0))

    print("Bits that each column tells of who leaves. Without the default correction for chance,")
    print("the postcode would come first, only for having many levels.\n")
    scores = {
        name: fp.mutual_information_scores(X, left, nan_policy="count", base=2, **options)
        for name, options in [("score", {}), ("uncorrected", {"correction": None})]
    }
    scores["p_value"] = fp.mutual_information_p_values(X, left, nan_policy="count")
    print(pd.DataFrame(scores).sort_values("score", ascending=False).round(4))

    print("\nBits that the columns share: months and days repeat each other.\n")
    print(fp.mutual_information_matrix(X, nan_policy="count", base=2).round(2))

    print("\nBins understate so strong a link. Nearest neighbours measure it, and show that")
    print("the days tell nothing more once the months are known:\n")
    shared = fp.knn_mutual_information(X["months"], X["days"], base=2)
    more = fp.knn_mutual_information(X["days"], left, given=X["months"], base=2)
    print(f"  I[months; days] = {shared:.2f}, I[days; left | months] = {more:.2f}")

    print("\nThree columns that do not repeat each other:\n")
    for method in ("cmim", "mrmr", "jmi"):
        chosen = fp.select_features(X, left, 3, method=method, nan_policy="count")
        print(f"  {method:5}{', '.join(chosen.index)}")


if __name__ == "__main__":
    main()
