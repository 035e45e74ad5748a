"""Scores a text with distilgpt2: perplexity, and the tokens that surprised it most.

Needs ``pip install torch transformers``, and downloads the model (350 MB) once.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastprml as fp

MODEL = "distilbert/distilgpt2"
PADDING = -100
WINDOW = 256  # tokens in a row of the batch
MAX_WINDOWS = 8

TEXT = """\
A weather forecaster who says that rain is certain, and is wrong, has made a worse mistake than one
who gave it even odds. Cross-entropy puts a number on the difference. Each day the forecaster pays
the logarithm of one over the probability that she gave to what then happened, and over many days
the only way to pay less is to know more about the weather.

A language model is scored in the same way. It reads a text one token at a time, and before each
token it spreads its belief over everything that could come next. The average of what it pays is its
loss, and the exponential of that average is its perplexity: the number of equally likely choices
that would leave a reader just as uncertain. Common words in common places cost almost nothing. A
name, a date or a sudden change of subject costs a great deal, because nothing before it gave it
away.

Entropy tells the other half of the story. It is what the model expected to pay before it saw the
answer. Where the entropy is low and the loss is high, the model was sure of itself and mistaken,
and those are the places in a text that are most worth a second look.
"""


def predict(text):
    """The tokenizer, the labels of a padded batch of windows, and the model's output."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids[: WINDOW * MAX_WINDOWS])
    labels = torch.nn.utils.rnn.pad_sequence(tokens.split(WINDOW), True, PADDING)
    with torch.no_grad():
        output = model(labels.clamp(min=0), attention_mask=labels != PADDING, labels=labels)
    return tokenizer, labels, output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a text, of which the start is scored")
    options = parser.parse_args()
    text = options.file.read_text("utf-8") if options.file else TEXT.replace("\n", " ")
    tokenizer, labels, output = predict(text)

    # Position i predicts token i + 1. The slice is read where it lies.
    targets = labels[:, 1:].numpy()
    scores = fp.score_predictions(output.logits[:, :-1], targets, top_k=1, ignore_index=PADDING)
    losses = -scores.log_probability
    loss = losses[targets != PADDING].mean(dtype=float)
    print(f"Loss {loss:.6f} (the model's own: {output.loss:.6f}), perplexity {math.exp(loss):.2f}")
    if not math.isclose(loss, output.loss, rel_tol=1e-5):
        raise SystemExit("The two losses differ by more than 1e-5.")

    print("\nThe tokens that cost most beyond what the model expected, in nats:")
    for flat in np.argsort(scores.entropy - losses, axis=None)[:5]:
        at = np.unravel_index(flat, losses.shape)
        token, guess = tokenizer.decode(targets[at]), tokenizer.decode(scores.top_indices[at])
        print(
            f"{token!r:>16}  loss {losses[at]:5.2f}  entropy {scores.entropy[at]:5.2f}  "
            f"rank {scores.rank[at]:5}  best guess {guess!r}"
        )


if __name__ == "__main__":
    main()
