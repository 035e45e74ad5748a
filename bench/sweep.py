"""Times random shapes, types, layouts and options: ``python -m bench.sweep --help``."""

import argparse
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.cases import DRAWS
from bench.chart import draw_chart
from bench.report import Drawn, sweep_exceptions, sweep_summary, write_sweep
from bench.table import Draw, log_uniform
from bench.timing import input_bytes, measure


def drawing_parser(description: str | None, draws: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-k", default="", help="a pattern to find in 'topic: name'")
    parser.add_argument("--draws", type=int, default=draws, help="for each function")
    parser.add_argument("--budget", type=float, default=0.04, help="seconds for each median")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    return parser


def turns(options: Any) -> Iterator[tuple[str, Draw, np.random.Generator]]:
    """Each chosen function, once for each draw, with a generator that no other function affects."""
    for topic, draw in DRAWS:
        if re.search(options.k, f"{topic}: {draw.name}"):
            rng = np.random.default_rng([options.seed, zlib.crc32(draw.name.encode())])
            for _ in range(options.draws):
                yield topic, draw, rng


def main() -> None:
    parser = drawing_parser(__doc__, draws=3)
    parser.add_argument("--smallest", type=float, default=10, help="elements in an input")
    parser.add_argument("--largest", type=float, default=1e8)
    parser.add_argument("--peers", action="store_true", help="add the other libraries")
    options = parser.parse_args()
    rows = []
    for topic, draw, rng in turns(options):
        size = log_uniform(
            rng, *(min(n, draw.largest) for n in (options.smallest, options.largest))
        )
        parameters = draw.parameters(rng, size)
        work = draw.build(rng, **parameters)
        timing = measure(work, numpy=True, peers=options.peers, budget=options.budget)
        if timing.peers:
            rows.append(Drawn(topic, draw.name, parameters, input_bytes(work), timing))
            print(f"{timing.speedup():6.2f}x {draw.name} {parameters}: {timing}", flush=True)
        else:
            print(f"no peer to compare with: {draw.name} {parameters}: {timing}")
    print(f"\n{sweep_exceptions(rows)}\n\n{sweep_summary(rows)}")
    if options.write:
        write_sweep(rows, options.seed)
        draw_chart(rows)


if __name__ == "__main__":
    main()
