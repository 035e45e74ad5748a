"""Writing measurements into docs/performance.md, between its markers."""

import platform
import re
import statistics
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import fastprml as fp
from bench.table import Case
from bench.timing import Timing, duration
from fastprml._run import builds

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
LIBRARIES = [
    "numpy",
    "scipy",
    "scikit-learn",
    "torch",
    "jax",
    "onnxruntime",
    "pandas",
    "polars",
    "xarray",
    "boost-histogram",
    "fast-select",
]

NEAR_MEMORY = 1.25  # a call within this factor of the memory time has nothing left to gain
LARGE = 2**22  # bytes of input
SHORTEST = 20e-6  # seconds that the fastest peer takes, for a case of the sweep to count


class Drawn(NamedTuple):
    topic: str
    name: str
    parameters: dict[str, Any]
    input_bytes: int
    timing: Timing


def verdict(case: Case, timing: Timing) -> str:
    """Whether the case meets its target, or else the memory limit."""
    targets = case.target if isinstance(case.target, dict) else {timing.fastest: case.target}
    missed = [p for p in targets if p not in timing.peers or timing.speedup(p) < targets[p]]
    if isinstance(case.target, dict):
        stated = "; ".join(
            f"{wanted:g}× {peer}"
            + (f" ({timing.speedup(peer):.1f}×)" if peer in timing.peers else "")
            for peer, wanted in targets.items()
        )
    else:
        stated = f"{round(case.target, 2):g}×"
    if not missed:
        return stated
    return stated + (", at the memory limit" if _near_memory(timing) else ", **missed**")


def _near_memory(timing: Timing) -> bool:
    return timing.ours <= NEAR_MEMORY * timing.memory


def write_cases(rows: list[tuple[str, Case, Timing]]) -> None:
    """Replace the table of each topic that was measured."""
    lines = defaultdict(list)
    for topic, case, t in rows:
        numpy = duration(t.peers["NumPy"]) if "NumPy" in t.peers else ""
        fastest = f"{t.fastest}, {duration(t.peers[t.fastest])}"
        speedup = f"**{t.speedup():.{2 if t.speedup() < 0.5 else 1}f}×**"
        cells = duration(t.ours), duration(t.memory), numpy, fastest, speedup
        lines[topic].append([case.name, *cells, verdict(case, t)])
    heads = ["Work", "fastprml", "Memory", "NumPy", "Fastest peer", "Speed-up", "Target"]
    for topic, table in lines.items():
        replace_section(topic, markdown_table(heads, table))
    replace_section("machine", _machine())


def counted(rows: list[Drawn]) -> list[Drawn]:
    """The cases whose time is not mostly that of a Python call, worst first."""
    some = [row for row in rows if min(row.timing.peers.values()) >= SHORTEST]
    return sorted(some, key=lambda row: row.timing.speedup())


def falls_short(row: Drawn) -> bool:
    """Whether it is large, and neither twice as fast as its peers nor at the memory limit."""
    return row.input_bytes >= LARGE and row.timing.speedup() < 2 and not _near_memory(row.timing)


def by_topic(rows: list[Drawn]) -> dict[str, list[Drawn]]:
    topics = sorted({row.topic for row in rows})
    return {topic: [row for row in rows if row.topic == topic] for topic in topics}


def sweep_summary(rows: list[Drawn]) -> str:
    rows = counted(rows)
    summary = [
        [
            topic,
            len(some),
            f"{statistics.geometric_mean(row.timing.speedup() for row in some):.1f}×",
            sum(row.timing.speedup() < 1 for row in some),
            sum(row.input_bytes >= LARGE for row in some),
            sum(map(falls_short, some)),
        ]
        for topic, some in (by_topic(rows) | {"**all**": rows}).items()
        if some
    ]
    heads = ["Topic", "Cases", "Geometric mean", "Slower than a peer", "Large", "Large, under 2×"]
    return markdown_table(heads, summary)


def sweep_exceptions(rows: list[Drawn]) -> str:
    exceptions = [
        [
            f"`{row.name}`",
            ", ".join(f"{k}={v}" for k, v in row.parameters.items() if v and v != row.name),
            duration(row.timing.ours),
            duration(row.timing.memory),
            f"{row.timing.speedup():.2f}× {row.timing.fastest}",
        ]
        for row in counted(rows)
        if row.timing.speedup() < 1 or falls_short(row)
    ]
    return markdown_table(["Function", "Case", "fastprml", "Memory", "Speed-up"], exceptions)


def write_sweep(rows: list[Drawn], seed: int) -> None:
    replace_section("sweep", f"With seed {seed}, on {_hardware()}:\n\n{sweep_summary(rows)}")
    replace_section("exceptions", sweep_exceptions(rows))


def markdown_table(heads: list[str], rows: list[list[Any]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", cpuinfo, re.MULTILINE))
    cpu = (
        f"{fields['model name']} (family {fields['cpu family']})" if fields else platform.machine()
    )
    threads = fp.get_num_threads()
    return f"{cpu}, {platform.system()}, with the {builds.in_use()} build and {threads} threads"


def _machine() -> str:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in LIBRARIES)
    return f"Measured on {_hardware()}. Python {platform.python_version()}, {versions}."


def replace_section(marker: str, text: str) -> None:
    before, opening, rest = PAGE.read_text("utf-8").partition(f"<!-- {marker} -->\n")
    after = rest[rest.index("<!-- end -->") :]
    PAGE.write_text(f"{before}{opening}\n{text}\n\n{after}", "utf-8")
