"""The benchmarks' tables, and their plot."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cctlib.explain.style import MODELS, footnote, styled
from cctlib.explain.text import Table
from cctlib.runs.benchmark import Benchmark, Row, ratios
from cctpaper.released.results import estimate

FORMS = {"printed": "As printed", "folded": "Folded", "compiled": "Folded and compiled"}
GOALS = {
    "global-sa": (3, 5),
    "global-boqsa": (3, 5),
    "spatial-ct": (5, 8),
    "spatial-slots": (1.5, 3),
}
SPREAD = "Times: the median, and the quartiles, of {} alternating rounds."
RATIOS = "A ratio is the mean over rounds, with its 95% interval."


def _time(seconds: Sequence[float], unit: float = 1e3) -> str:
    low, middle, high = np.percentile(seconds, [25, 50, 75]) * unit
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:,.{digits}f} ({low:,.{digits}f}–{high:,.{digits}f})"


def _ratio(row: Row, slower: str, faster: str) -> str:
    return estimate(ratios(row, slower, faster)).text()


def _caption(text: str, benchmark: Benchmark, ratio: bool = True) -> str:
    times = benchmark.rows[0].get("seconds")
    spread = SPREAD.format(len(next(iter(times.values())))) if isinstance(times, dict) else ""
    notes = [text, spread, RATIOS if spread and ratio else "", f"On {benchmark.hardware}."]
    return " ".join(filter(None, notes))


def _case(row: Row) -> str:
    tokens = f"{row['tokens']} token{'s' * (row['tokens'] > 1)}"
    return f"{MODELS[row['model']].label}, {tokens}, {row['concepts']} concepts"


def streams(benchmark: Benchmark) -> Table:
    rows = []
    for row in benchmark.rows:
        (floor, aim), found = GOALS[row["setting"]], np.mean(ratios(row, "printed", "folded"))
        reached = "the aim" if found >= aim else "the floor" if found >= floor else "neither"
        rows.append(
            {"Setting": row["setting"], "Stream": f"{_case(row)}, {row['classes']} classes"}
            | {f"{FORMS[name]} (ms)": _time(times) for name, times in row["seconds"].items()}
            | {"Speed-up": _ratio(row, "printed", "folded")}
            | {"compiled": _ratio(row, "printed", "compiled") if len(row["seconds"]) > 2 else ""}
            | {"Floor, aim": f"{floor:g}, {aim:g}", "Reaches": reached}
        )
    first = benchmark.rows[0]
    text = (
        f"Forward and backward, batch {first['batch']}, d = {first['dim']}, 2 heads, no dropout, "
        "frozen tokens, and the cross-entropy as the loss."
    )
    return Table(rows, _caption(text, benchmark))


@styled()
def streams_plot(benchmark: Benchmark) -> Figure:
    figure = Figure((10.5, 2.3))
    panels = figure.subplots(1, len(benchmark.rows), sharey=True, squeeze=False)[0]
    for axes, row in zip(panels, benchmark.rows, strict=True):
        times = 1e3 * np.array([*row["seconds"].values()])
        low, middle, high = np.percentile(times, [25, 50, 75], axis=1)
        names = [FORMS[name] for name in row["seconds"]]
        colours = ["#999999", "#0072b2", "#56b4e9"]
        bars = axes.barh(names, middle, 0.65, xerr=[middle - low, high - middle], color=colours)
        axes.bar_label(bars, fmt="{:.0f}", padding=3, size=8)
        axes.set(title=_case(row).replace(", ", "\n", 1), xlabel="forward and backward (ms)")
        axes.margins(x=0.16)
    panels[0].invert_yaxis()
    footnote(figure, _caption("Each panel has its own scale.", benchmark, ratio=False))
    return figure


def extraction(benchmark: Benchmark) -> Table:
    row, probed = benchmark.rows
    probes = {name: ", ".join(f"{x:.2f}" for x in each) for name, each in probed["probe"].items()}
    names = {"plain": "A plain loop, 64 at a time", "cctlib": "cctlib"}
    names |= {"bf16": "with backbone.bf16", "int8": "with 8-bit layers (not offered)"}
    rows = [
        {
            "Extraction": names[name],
            "An image (ms)": _time(times, 1e3 / row["images"]),
            "Speed-up": _ratio(row, "plain", name) if name != "plain" else "",
            "Cosine to the plain tokens": f"{row['cosine'][name]:.6f}" if name != "plain" else "",
            "Probe, each seed (%)": probes.get(name, ""),
        }
        for name, times in row["seconds"].items()
    ]
    text = (
        f"DINOv2-S on {row['images']} of CUB's images at {row['size']} px, from the files. The "
        "probe is ImageNet's linear model on laptop, trained and tested on such features."
    )
    return Table(rows, _caption(text, benchmark))


def loader(benchmark: Benchmark) -> Table:
    (row,) = benchmark.rows
    names = {"bare": "Decode and resize", "cctlib": "Augmented batches, with patch targets"}
    rows = [
        {"Loading": names[name], "An image (ms)": _time(times, 1e3 / row["images"])}
        | {"Times the bare": _ratio(row, name, "bare") if name != "bare" else ""}
        for name, times in row["seconds"].items()
    ]
    return Table(rows, _caption(f"{row['images']} of CUB's images. {row['caveat']}", benchmark))


def overhead(whole: Benchmark, costs: Benchmark) -> Table:
    (trained,) = whole.rows
    steps = {f"{trained['backbone']}, trained too; batch {trained['batch']}": trained}
    steps |= {f"the head alone; laptop's {row['data']}": row for row in costs.rows}
    rows = [
        {"A training step": name, "CT (ms)": _time(row["seconds"]["ct"])}
        | {f"{MODELS[m].label} over CT": _ratio(row, m, "ct") for m in ("cct-sa", "cct-boqsa")}
        for name, row in steps.items()
    ]
    rounds = len(costs.rows[0]["seconds"]["ct"])
    text = f"The first row is the paper's CIFAR-100 network; the others have {rounds} rounds."
    return Table(rows, _caption(text, whole))


def scaling(benchmark: Benchmark) -> Table:
    rows = [
        {
            "Ten times the": row["what"],
            "From": f"{row['size']:,}",
            "Before (ms)": _time(row["seconds"]["small"]),
            "After (ms)": _time(row["seconds"]["large"]),
            "Times the time": _ratio(row, "large", "small"),
            "Peak memory (MB)": "{small:,.1f} to {large:,.1f}".format(**row["megabytes"]),
        }
        for row in benchmark.rows
    ]
    text = (
        "Images: an epoch of CT on ImageNet's cached features, with its set-up and validation. "
        "The others: forward and backward through a BO-QSA stream, batch 32, 64 tokens and 20 "
        "concepts before. Memory is that of the tensors; the cache is mapped from disk."
    )
    return Table(rows, _caption(text, benchmark))


def footprint(benchmark: Benchmark) -> Table:
    names = {"fp32": "fp32", "bf16": "bf16", "recomputed": "bf16, blocks recomputed"}
    rows = [
        {"Backbone": row["backbone"], "Batch": str(row["batch"])}
        | {f"{names[name]} (GB)": f"{x / 1e3:.1f}" for name, x in row["megabytes"].items()}
        for row in benchmark.rows
    ]
    return Table(
        rows,
        "Peak tensor memory of a training step of CUB's paper recipes, with AdamW's state. Counted "
        "from shapes, with the CPU's operators, and not measured on a GPU: CUDA's context, work "
        "space and allocator come on top.",
    )


def notebooks(benchmark: Benchmark) -> Table:
    parts = ("redraw", "training", "extraction")
    total = {name: sum(row[name] for row in benchmark.rows) for name in (*parts, "runs")}
    rows = [
        {"Notebook": row["notebook"], "Redraw (s)": f"{row['redraw']:.0f}"}
        | {"Runs": str(row["runs"])}
        | {f"{name.title()} (min)": f"{row[name] / 60:.0f}" for name in parts[1:]}
        | {"Cold (min)": f"{sum(row[name] for name in parts) / 60:.0f}"}
        for row in [*benchmark.rows, total | {"notebook": "all"}]
    ]
    text = (
        "The redraw is timed once. The cold time is a sum, and was not timed in one go: the "
        "redraw, the training time in the records (one thread each, beside another run), and the "
        "features at the rate of 16 images. A run counts for the first notebook that asks for it. "
        "Scoring the test sets, downloads and the benchmarks are not in it."
    )
    return Table(rows, _caption(text, benchmark))


def startup(benchmark: Benchmark) -> Table:
    times = benchmark.rows[0]["seconds"]
    rows = [{"Command": name, "Time (ms)": _time(each)} for name, each in times.items()]
    return Table(rows, _caption("Each in a new process.", benchmark, ratio=False))


def sliders(benchmark: Benchmark) -> Table:
    columns = {"demo": "Demo", "moves": "Moves", "median_ms": "Median (ms)"}
    columns |= {"slowest_ms": "Slowest (ms)", "matplotlib_median_ms": "Matplotlib, median (ms)"}
    rows = [{title: str(row[name]) for name, title in columns.items()} for row in benchmark.rows]
    text = (
        "Each slider is moved across its range, with the CUB models where a demo has them. The "
        "time runs from the new value to the finished SVG, without the browser's painting. The "
        "baseline draws the same picture through Matplotlib."
    )
    return Table(rows, _caption(text, benchmark))


def folders(benchmark: Benchmark) -> Table:
    names = {"imagenet": "ImageNet sample, latent concepts", "cub": "CUB, attributes with points"}
    rows = [
        {
            "Data": names[row["data"]],
            "Model": MODELS[row["record"]["spec"]["model"]].label,
            "Features": row["features"],
            "Seconds": str(row["seconds"]),
            "Accuracy (%)": f"{(own := row['record']['metrics'])['accuracy']:.0f}",
            "Probe (%)": f"{row['probe']['metrics']['accuracy']:.0f}",
            "With uniform attention (%)": f"{own['uniform_attention_accuracy']:.0f}",
        }
        for row in benchmark.rows
    ]
    text = (
        "cctlib.train with its defaults, on 10 classes of 50 photos, of which 100 are the test "
        "set. Each row is one run, so an accuracy is good to between five and nine points. "
        "Python's start and the backbone's download are not in the time."
    )
    return Table(rows, _caption(text, benchmark))
