"""The benchmarks' tables, and their plot."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from cctlib.explain.legend import look_of
from cctlib.explain.style import footnote, styled
from cctlib.explain.text import Table
from cctlib.runs.benchmark import Benchmark
from cctpaper import timings
from cctpaper.stats import ci95

FORMS = {"printed": "As printed", "folded": "Folded", "compiled": "Folded and compiled"}
_TITLES = {"median": "Median (ms)", "q1": "Q1", "q3": "Q3", "speedup": "Speed-up", "ratio": "Ratio"}


def _summary(times: pd.DataFrame, by: dict[str, str], ratio: str = "") -> pd.DataFrame:
    """The quartiles of each group's times, and the mean of its `ratio` column."""
    means = {f"{ratio}_mean": (ratio, "mean"), f"{ratio}_ci95": (ratio, ci95)} if ratio else {}
    groups = times.rename(columns=by).groupby([*by.values()], sort=False)
    return groups.agg(**timings.QUARTILES, **means)


def _table(table: pd.DataFrame, text: str, benchmark: Benchmark) -> Table:
    how = timings.how(benchmark, ratios=table.columns.str.endswith("_ci95").any())
    return Table(table.reset_index().to_dict("records"), f"{text} {how}", _TITLES)


def streams(benchmark: Benchmark) -> Table:
    times = timings.rounds(benchmark, "printed").replace({"contestant": FORMS})
    table = _summary(times, {"setting": "Setting", "contestant": "Form"}, "speedup")
    text = (
        f"Forward and backward, batch {times.batch[0]}, d = {times.dim[0]}, 2 heads, no dropout, "
        "frozen tokens, and the cross-entropy as the loss."
    )
    return _table(table, text, benchmark)


@styled()
def streams_plot(benchmark: Benchmark) -> Figure:
    times = timings.rounds(benchmark).replace({"contestant": FORMS})
    figure = Figure((8, 3.4))
    axes = figure.subplots()
    quartiles = {"estimator": "median", "errorbar": ("pi", 50), "palette": "colorblind"}
    sns.barplot(times, x="ms", y="setting", hue="contestant", ax=axes, **quartiles)
    axes.set(xlabel="forward and backward (ms)", ylabel="")
    sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), title=None)
    footnote(figure, timings.how(benchmark, ratios=False))
    return figure


def extraction(benchmark: Benchmark) -> Table:
    row, probed = benchmark.rows
    times = timings.rounds(benchmark, "plain").eval("ms = ms / images")
    table = _summary(times, {"contestant": "Extraction"}, "speedup")
    table["Cosine to the plain tokens"] = pd.Series(row["cosine"]).map("{:.6f}".format)
    probes = {name: ", ".join(f"{x:.2f}" for x in each) for name, each in probed["probe"].items()}
    table["Probe, each seed (%)"] = pd.Series(probes)
    text = (
        f"An image's time: DINOv2-S on {row['images']} of CUB's images at {row['size']} px, from "
        "the files. The probe is ImageNet's linear model on laptop, trained and tested on such "
        "features. cctlib does not offer int8."
    )
    return _table(table, text, benchmark)


def loader(benchmark: Benchmark) -> Table:
    times = timings.rounds(benchmark, "bare").eval("ms = ms / images")
    names = {"bare": "Decode and resize", "cctlib": "Augmented batches, with patch targets"}
    table = _summary(times, {"contestant": "Loading"}, "ratio").rename(names)
    text = f"An image's time, over {times.images[0]} of CUB's. {times.caveat[0]}"
    return _table(table, text, benchmark)


def overhead(whole: Benchmark, costs: Benchmark) -> Table:
    trained = timings.rounds(whole, "ct")
    trained["step"] = trained.backbone + ", trained too; batch " + trained.batch.astype(str)
    alone = timings.rounds(costs, "ct")
    alone["step"] = "the head alone; laptop's " + alone.data
    times = pd.concat([trained, alone[alone.method.isin(trained.method)]])
    table = _summary(times, {"step": "A training step", "method": "Model"}, "ratio")
    text = (
        "The first step is the paper's CIFAR-100 network's; the others have "
        f"{alone['round'].nunique()} rounds. Ratios are over CT."
    )
    return _table(table, text, whole)


def scaling(benchmark: Benchmark) -> Table:
    times = timings.rounds(benchmark, "small")
    by = {"what": "Ten times the", "size": "From"}
    table = _summary(times[times.contestant == "large"], by, "ratio")
    before = _summary(times[times.contestant == "small"], by)
    table = before.rename(columns=_TITLES).add_prefix("Before: ").join(table)
    peaks = [row["megabytes"] for row in benchmark.rows]
    table["Peak memory (MB)"] = ["{small:,.1f} to {large:,.1f}".format(**each) for each in peaks]
    text = (
        "Images: an epoch of CT on ImageNet's cached features, with its set-up and validation. "
        "The others: forward and backward through a BO-QSA stream, batch 32, 64 tokens and 20 "
        "concepts before. Memory is that of the tensors; the cache is mapped from disk."
    )
    return _table(table, text, benchmark)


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
    return Table(rows, f"{text} {timings.how(benchmark)}")


def startup(benchmark: Benchmark) -> Table:
    table = _summary(timings.rounds(benchmark), {"contestant": "Command"})
    return _table(table, "Each in a new process.", benchmark)


def sliders(benchmark: Benchmark) -> Table:
    columns = {"demo": "Demo", "moves": "Moves", "median_ms": "Median (ms)"}
    columns |= {"slowest_ms": "Slowest (ms)", "matplotlib_median_ms": "Matplotlib, median (ms)"}
    rows = [{title: str(row[name]) for name, title in columns.items()} for row in benchmark.rows]
    text = (
        "Each slider is moved across its range, with the CUB models where a demo has them. The "
        "time runs from the new value to the finished SVG, without the browser's painting. The "
        "baseline draws the same picture through Matplotlib."
    )
    return Table(rows, f"{text} {timings.how(benchmark)}")


def folders(benchmark: Benchmark) -> Table:
    names = {"imagenet": "ImageNet sample, latent concepts", "cub": "CUB, attributes with points"}
    uniform = "uniform_attention_accuracy"
    rows = [
        {
            "Data": names[row["data"]],
            "Model": look_of(row["record"]["spec"]["model"]).label,
            "Features": row["features"],
            "Seconds": str(row["seconds"]),
            "Accuracy (%)": f"{row['record']['metrics']['accuracy']:.0f}",
            "Probe (%)": f"{row['probe']['metrics']['accuracy']:.0f}",
            "With uniform attention (%)": f"{row['record']['metrics'][uniform]:.0f}",
        }
        for row in benchmark.rows
    ]
    text = (
        "cctlib.train with its defaults, on 10 classes of 50 photos, of which 100 are the test "
        "set. Each row is one run, so an accuracy is good to between five and nine points. "
        "Python's start and the backbone's download are not in the time."
    )
    return Table(rows, f"{text} {timings.how(benchmark)}")
