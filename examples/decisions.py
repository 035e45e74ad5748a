"""From a classifier's scores to actions, on scikit-learn's breast cancer data.

The scores are calibrated, the class frequencies of a new clinic are estimated without its labels,
and the doubtful cases go to a person. The last step weighs each mistake by its cost instead.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastprml as fp

ACTIONS = np.array(["discharge", "treat", "refer"])
# A row for benign and one for malignant, a column for each action. A missed cancer costs most.
LOSS = np.array([[0, 5, 1], [50, 0, 1]])
MAX_ERROR = 0.01


def report(step: str, decisions: np.ndarray, diagnoses: np.ndarray) -> None:
    actions, is_ill = ACTIONS[decisions], diagnoses == "malignant"
    print(
        f"{step:<30}{np.sum(actions[is_ill] == 'discharge'):8}"
        f"{np.sum(actions[~is_ill] == 'treat'):14}{np.sum(actions == 'refer'):10}"
        f"{LOSS[is_ill.astype(int), decisions].sum():8}"
    )


def main() -> None:
    data = load_breast_cancer()
    x, y = data.data, data.target_names[data.target]
    x_train, x, y_train, y = train_test_split(x, y, train_size=0.3, stratify=y, random_state=0)
    x_held, x, y_held, y = train_test_split(x, y, train_size=0.5, stratify=y, random_state=0)
    # The data come from biopsies, where cancer is common. Our clinic sees a quarter as much of it.
    seen = np.r_[np.flatnonzero(y == "benign"), np.flatnonzero(y == "malignant")[::4]]
    x_clinic, y_clinic = x[seen], y[seen]

    # A strong penalty shrinks the scores, so the model is less sure than it should be.
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.05)).fit(x_train, y_train)
    classes, training = model.classes_, np.mean(y_train[:, None] == model.classes_, axis=0)
    held_logits, clinic_logits = map(model.predict_log_proba, (x_held, x_clinic))

    temperature = fp.fit_temperature(held_logits, y_held, classes=classes)
    held, clinic = (fp.softmax(z, temperature=temperature) for z in (held_logits, clinic_logits))
    before, after = (
        fp.calibration_error(p, y_held, classes=classes, bins=5, strategy="quantile")
        for p in (fp.softmax(held_logits), held)
    )
    print(f"1. Calibrate: at T = {temperature:.2f} the error goes from {before:.3f} to {after:.3f}")

    priors = fp.estimate_priors(clinic, training_priors=training)
    held, adjusted = (
        fp.adjust_priors(p, training_priors=training, true_priors=priors) for p in (held, clinic)
    )
    print(
        f"2. Estimate the priors: {priors[1]:.1%} malignant, against {training[1]:.1%} in training "
        f"and {np.mean(y_clinic == 'malignant'):.1%} in truth"
    )

    # The weights make the held-out rows stand for the clinic's patients.
    weights = (priors / training)[np.searchsorted(classes, y_held)]
    threshold = fp.choose_reject_threshold(
        held, y_held, classes=classes, sample_weight=weights, max_error=MAX_ERROR
    )
    print(f"3. Choose the threshold: for {MAX_ERROR:.0%} error, refer up to {threshold:.3f}")

    heading = f"4. Decide for {len(y_clinic)} patients"
    print(f"{heading:<30}{'missed':>8}{'false alarms':>14}{'referred':>10}{'loss':>8}")
    report("   most probable class", fp.decide(clinic), y_clinic)
    report("   with the clinic's priors", fp.decide(adjusted), y_clinic)
    report("   doubtful cases referred", fp.decide(adjusted, reject_threshold=threshold), y_clinic)
    report("   least expected loss", fp.decide(adjusted, loss=LOSS), y_clinic)


if __name__ == "__main__":
    main()
