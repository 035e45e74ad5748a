"""Read an unknown concentration off a calibration curve, with its interval.

The standards are generated: a detector that saturates a little, and whose noise grows with its
signal. Its specification gives that noise, so each reading has a known sigma.
"""

import numpy as np

import fastprml as fp


def noise_of(signal: np.ndarray | float) -> np.ndarray | float:
    return 0.002 + 0.01 * signal


def main() -> None:
    rng = np.random.default_rng(1)
    concentration = np.repeat([0.5, 1, 2, 5, 10, 20], 3)  # mg/L, three replicates of each
    true_signal = 0.01 + 0.08 * concentration - 0.0006 * concentration**2
    signal = rng.normal(true_signal, noise_of(true_signal))
    sigma = noise_of(signal)

    line, curve = (
        fp.fit_polynomial(concentration, signal, degree, sigma=sigma) for degree in (1, 2)
    )
    print(f"AIC of a line: {line.aic:.1f}; of a parabola: {curve.aic:.1f}. The lower is better.")
    print(curve, end="\n\n")

    print("mg/L   residuals, in sigmas")
    scores = curve.residuals(concentration, signal) / sigma
    for standard in np.unique(concentration):
        print(f"{standard:4g} ", *(f"{score:6.2f}" for score in scores[concentration == standard]))

    reading = 0.55
    found, lower, upper = curve.inverse(reading, sigma=noise_of(reading))
    print(
        f"\nA reading of {reading} is {found:.2f} mg/L (95% interval: {lower:.2f} to {upper:.2f})."
    )

    mistyped = signal.copy()
    mistyped[10] *= 10
    print("\nThe slope at 0, and then with one reading typed ten times too large:")
    for name, fit in (("least squares", fp.fit_polynomial), ("median", fp.fit_quantile_polynomial)):
        before, after = (fit(concentration, y, 2).coefficients[1] for y in (signal, mistyped))
        print(f"{name:>13}  {before:.4f}  {after:.4f}")


if __name__ == "__main__":
    main()
