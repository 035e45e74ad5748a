"""Watch a stream of payments for drift from a reference, in a number and in a category.

The stream is generated. Amounts grow from day 4, and a new way to pay appears on day 6.
"""

import numpy as np

import fastprml as fp

METHODS = ["card", "transfer", "cash", "wallet"]


def payments(day: int, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    amounts = rng.lognormal(3 + 0.2 * max(day - 3, 0), 1, n)
    amounts[rng.random(n) < 0.3] = 0  # free trials
    shares = [0.6, 0.3, 0.1, 0] if day < 6 else [0.45, 0.3, 0.1, 0.15]
    return amounts, rng.choice(METHODS, n, p=shares)


def main() -> None:
    rng = np.random.default_rng(0)
    amounts, methods = payments(0, 100_000, rng)
    usual_amounts = fp.histogram(amounts, bins=10, strategy="quantile")
    usual_methods = fp.contingency(methods)
    print("The reference's bins. The zeros have one to themselves, and the rest share alike:")
    print(usual_amounts.counts, end="\n\n")

    print("day  amount PSI  amount KL  method JS (bits)")
    days = []
    for day in range(1, 8):
        amounts, methods = payments(day, 5000, rng)
        # An amount beyond any in the reference goes to the end bin. Many such are drift.
        today = fp.histogram(amounts, bins=usual_amounts)
        days.append(today)
        stability = fp.population_stability_index(today, usual_amounts, pseudocount=0.5)
        divergence = fp.kl_divergence(today, usual_amounts)
        # Categories are matched by label. JS stays finite when one is new; KL would not.
        mix = fp.js_divergence(fp.contingency(methods), usual_methods, base=2)
        alerts = ["amount"] * (stability > 0.1) + ["method"] * (mix > 0.02)
        line = f"{day:3} {stability:11.4f} {divergence:10.4f} {mix:17.4f}  {' and '.join(alerts)}"
        print(line.rstrip())

    week = sum(days)
    print(f"\nThe week, added up: {week}")
    print(f"Its PSI: {fp.population_stability_index(week, usual_amounts):.4f}")


if __name__ == "__main__":
    main()
