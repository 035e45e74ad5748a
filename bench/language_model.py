"""Time and peak memory of whole jobs on distilgpt2: ``python -m bench.language_model --help``.

It needs ``transformers``, and downloads the model (350 MB) once. Each way to get the loss runs in a
process of its own, on Linux.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics

import numpy as np
import torch
from torch.nn import LinearCrossEntropyOptions, functional
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

import fastprml.torch
from bench.timing import median_time

MODEL, WINDOW = "distilbert/distilgpt2", 256


CHUNKS = LinearCrossEntropyOptions(batch_chunk_size=256, chunking_method=None)
LOSSES = {
    "PyTorch": lambda x, w, y: functional.cross_entropy(functional.linear(x, w), y),
    "PyTorch, chunks of 256": lambda *a: functional.linear_cross_entropy(*a, options=CHUNKS),
    "fastprml": fastprml.torch.linear_cross_entropy,
}


def cost(job, way, windows, repeats):
    """The first and last loss, the median seconds of a warm run, and the peak bytes."""
    logging.disable_progress_bar()
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL).train(job == "fine-tuning")
    text = " ".join(" ".join(topics.values()).split()[: windows * WINDOW])  # Python's own manual
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    tokens = torch.tensor(tokens[: windows * WINDOW]).view(windows, WINDOW)
    labels = functional.pad(tokens[:, 1:], (0, 1), value=-100).flatten()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    losses, times = [], []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        with torch.set_grad_enabled(model.training):
            hidden = model.transformer(tokens, use_cache=False).last_hidden_state
            loss = LOSSES[way](hidden.flatten(0, 1), model.lm_head.weight, labels)
        if model.training:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return losses[0], losses[-1], statistics.median(times[1:]), peak


def products(job, rows):
    """Seconds for the head's bare products in each library: what the choice of BLAS alone gains."""
    x, w, z = (torch.rand(shape) for shape in [(rows, 768), (50257, 768), (rows, 50257)])
    steps = [(x, w.T, z), (z, w, x.clone()), (z.T, x, w.clone())][: 1 if job == "perplexity" else 3]
    arrays = [[tensor.numpy() for tensor in step] for step in steps]
    pytorch = median_time(lambda: [torch.matmul(a, b, out=out) for a, b, out in steps], 0)
    return pytorch, median_time(lambda: [np.matmul(*step) for step in arrays], 0)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    jobs = ["perplexity", "fine-tuning"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=jobs, help="one job, and not both")
    parser.add_argument("--windows", type=int, default=4, help=f"of {WINDOW} tokens, in a batch")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for job in [options.job] if options.job else jobs:
        for way in LOSSES:
            first, last, seconds, peak = apart(cost, job, way, options.windows, options.repeats)
            figures = f"{seconds:.2f} s, {peak / 1e6:.0f} MB, loss {first:.5f} to {last:.5f}"
            print(f"{job}, {way}: {figures}", flush=True)
        pytorch, numpy = apart(products, job, options.windows * WINDOW)
        print(f"{job}, the head's products alone: PyTorch {pytorch:.2f} s, NumPy {numpy:.2f} s")


if __name__ == "__main__":
    main()
