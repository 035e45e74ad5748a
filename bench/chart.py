"""The chart of the sweep, docs/speedups.png."""

from matplotlib.figure import Figure

from bench.report import PAGE, Drawn, by_topic, counted


def draw_chart(rows: list[Drawn]) -> None:
    topics = by_topic(counted(rows))
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    ax = figure.subplots()
    for line, some in enumerate(topics.values()):
        heights = [line + (2 * i % 5 - 2) / 9 for i in range(len(some))]
        ax.plot([row.timing.speedup() for row in some], heights, "o", alpha=0.7, ms=5)
    ax.axvline(1, color="0.2", lw=1)
    ax.set(xscale="log", xlabel="speed-up over the fastest peer; one dot for each random case")
    ticks = [0.02, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    ax.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    ax.set_yticks(range(len(topics)), topics)
    ax.invert_yaxis()
    ax.grid(axis="x", color="0.9")
    figure.savefig(PAGE.with_name("speedups.png"), dpi=100)
