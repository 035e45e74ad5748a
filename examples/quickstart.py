"""Three kernels on real data, each beside NumPy.

The Mauna Loa CO₂ record (Keeling and Whorf, Scripps Institution of Oceanography) comes with
statsmodels, and the handwritten digits (Alpaydin and Kaynak, UCI) with scikit-learn.
"""

import statistics
import timeit

import numpy as np
from sklearn.datasets import load_digits
from statsmodels.datasets import co2

import fastprml as fp


def race(ours, numpy):
    """Check that two calls agree, and print the median time of each."""
    np.testing.assert_allclose(ours(), numpy(), rtol=1e-6, atol=1e-12)
    fast, slow = (statistics.median(timeit.repeat(f, number=1, repeat=101)) for f in (ours, numpy))
    print(f"   fastprml {fast * 1e6:.0f} µs, NumPy {slow * 1e6:.0f} µs: {slow / fast:.1f}×\n")


def fit_the_co2_trend():
    weekly = co2.load_pandas().data["co2"]
    dates, ppm = weekly.index.to_numpy(), weekly.to_numpy()
    trend = fp.fit_polynomial(dates, ppm, 2, nan_policy="omit")
    day = np.datetime64("2000-01-01")
    print(f"1. Mauna Loa CO₂: a quadratic through {trend.n_observations} weeks, gaps left out")
    print(f"   {trend(day):.1f} ppm on {day}, rising {365.25 * trend.derivative(day):.2f} a year")
    print(f"   R² {trend.r_squared:.4f}, residual SD {trend.residual_sd:.2f} ppm")

    def with_numpy():
        known = ~np.isnan(ppm)
        days = (dates[known] - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
        return np.polyfit(days, ppm[known], 2)[::-1]

    race(lambda: fp.fit_polynomial(dates, ppm, 2, nan_policy="omit").coefficients, with_numpy)


def train_a_classifier(pixels, digits):
    inputs = np.c_[pixels / 16, np.ones(len(pixels))]
    train, test = slice(1400), slice(1400, None)
    weights = np.zeros((inputs.shape[1], 10))
    for _ in range(500):
        loss, grad = fp.softmax_cross_entropy_and_grad(inputs[train] @ weights, digits[train])
        weights -= inputs[train].T @ grad
    accuracy = np.mean((inputs[test] @ weights).argmax(axis=1) == digits[test])
    print("2. Digits: a softmax classifier, by 500 steps of gradient descent")
    print(f"   training loss {loss:.3f}, accuracy {accuracy:.1%} on images held out")
    print("   one loss and gradient:")
    logits = inputs @ weights

    def with_numpy():
        shifted = logits - logits.max(axis=1, keepdims=True)
        grad = np.exp(shifted)
        totals = grad.sum(axis=1, keepdims=True)
        chosen = np.arange(len(digits)), digits
        loss = np.mean(np.log(totals[:, 0]) - shifted[chosen])
        grad /= totals * len(digits)
        grad[chosen] -= 1 / len(digits)
        return loss, grad

    race(lambda: fp.softmax_cross_entropy_and_grad(logits, digits)[1], lambda: with_numpy()[1])


def rank_the_pixels(pixels, digits):
    bits = fp.mutual_information_scores(pixels, digits, base=2)
    print("3. Digits: what each pixel tells of the digit, in bits")
    for row in bits.reshape(8, 8):
        print("  ", *(f"{value:.2f}" for value in row))
    print("   best pixels:", *np.argsort(-bits)[:5])

    def with_numpy():
        cells = (np.arange(64) * 17 + pixels.astype(int)) * 10 + digits[:, None]
        joint = np.bincount(cells.ravel(), minlength=64 * 170).reshape(64, 17, 10) / len(digits)
        independent = joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)
        ratio = np.divide(joint, independent, out=np.ones_like(joint), where=joint > 0)
        return np.sum(joint * np.log2(ratio), axis=(1, 2))

    race(lambda: fp.mutual_information_scores(pixels, digits, correction=None, base=2), with_numpy)


if __name__ == "__main__":
    fp.show_config()
    print()
    fit_the_co2_trend()
    images = load_digits(return_X_y=True)
    train_a_classifier(*images)
    rank_the_pixels(*images)
