"""Watch a stream of payments for drift from a reference, in every column at once.

The stream is generated. Amounts grow from day 4, a new way to pay appears on day 6, and on day 7
a fault loses half of the ages. The 5,000 shops never change.
"""

import numpy as np
import pandas as pd

import fastprml as fp

METHODS = ["card", "transfer", "cash", "wallet"]


def payments(day: int, n: int, rng: np.random.Generator) -> pd.DataFrame:
    amounts = rng.lognormal(3 + 0.2 * max(day - 3, 0), 1, n)
    shares = [0.6, 0.3, 0.1, 0] if day < 6 else [0.45, 0.3, 0.1, 0.15]
    lost = rng.random(n) < (0.02 if day < 7 else 0.5)
    return pd.DataFrame(
        {
            "amount": amounts * (rng.random(n) > 0.3),  # with free trials
            "method": rng.choice(METHODS, n, p=shares),
            "age": np.where(lost, np.nan, rng.integers(18, 80, n)),
            "shop": rng.integers(0, 5000, n),
        }
    )


def main() -> None:
    rng = np.random.default_rng(0)
    reference = fp.DriftReference(payments(0, 100_000, rng), categorical=["shop"])

    print("day  highest PSI  alerts")
    for day in range(1, 8):
        report = reference.compare(payments(day, 5000, rng))
        # A change must be large enough to matter, and more than chance would give.
        alerts = report.index[(report.psi > 0.08) & (report.p_value < 0.001)]
        print(f"{day:3} {report.psi.max():12.4f}  {', '.join(alerts)}".rstrip())

    print("\nThe last day in full:\n")
    print(report.round(4))


if __name__ == "__main__":
    main()
