"""Ablations: metrics against a setting, as plots and as a table."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cctlib.explain.style import MODELS, Look, legend_entries, styled
from cctlib.explain.text import Table
from cctlib.runs.record import Record
from cctpaper.released.reports import INTERVALS, cell
from cctpaper.released.results import Swept, by_model, estimate, grouped, provenance, values

FIELDS = {
    "explanation": "lambda",
    "lr": "learning rate",
    "steps": "slot steps",
    "sparsity": "sparsity weight",
    "slots_read": "global slots read",
    "labelled": "images with concept labels",
    "latent_concepts": "latent concepts",
}
METRICS = {
    "accuracy": "test accuracy (%)",
    "pointing": "pointing (%)",
    "spatial_average_precision": "spatial concepts, mAP (%)",
    "global_average_precision": "global concepts, mAP (%)",
    "uniform_attention_accuracy": "with uniform attention (%)",
}
BLIND = {"_chance": ("chance", ":"), "_fixed": ("best fixed patch", "--")}  # baselines, by suffix
# For a second swept field, in place of the model's look.
SHADES = [
    ("#56b4e9", "v", ":"),
    ("#0072b2", "o", "-"),
    ("#d55e00", "s", "--"),
    ("#000000", "^", "-."),
]


def _title(field: tuple[str, str]) -> str:
    return FIELDS.get(field[1], field[1])


def _text(field: tuple[str, str], value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:.0%}" if field[1] == "labelled" else f"{value:,g}"
    return str(value)


def _lines(swept: Swept) -> list[tuple[Look, list[Record]]]:
    if len(swept.fields) == 1:
        return [(MODELS[model], runs) for model, runs in by_model(swept.records).items()]
    second, groups = swept.fields[1], grouped(swept.records, lambda run: swept.point(run)[1])
    return [
        (Look(f"{_title(second)} {_text(second, value)}", *SHADES[number % len(SHADES)]), runs)
        for number, (value, runs) in enumerate(groups.items())
    ]


def _draw(axes: Axes, swept: Swept, metric: str, base: Sequence[Record]) -> None:
    xs = list(dict.fromkeys(swept.point(run)[0] for run in swept.records))
    ordered = not isinstance(xs[0], str | bool)
    for look, runs in _lines(swept):
        scored = [run for run in runs if metric in run.metrics]
        groups = grouped(scored, lambda run: xs.index(swept.point(run)[0]))
        means = [estimate(values(group, metric)).mean for group in groups.values()]
        if means:
            line = look.line if ordered else "none"
            axes.plot(
                [*groups], means, label=look.label, c=look.colour, marker=look.marker, ls=line
            )
        for x, group in groups.items():
            if len(group) > 1:
                axes.plot([x] * len(group), values(group, metric), ".", c=look.colour, alpha=0.35)
            for run in (run for run in group if run.diverged):
                axes.plot(x, run.metrics[metric], "ko", mfc="none", ms=10, label="diverged")
    if len(band := values(base, metric)) > 1:
        label = f"{MODELS[base[0].spec.model].label}, base setting: range of {len(band)} seeds"
        axes.axhspan(min(band), max(band), color="#d0d0d0", zorder=0, label=label)
    for suffix, (label, line) in BLIND.items():
        if blind := values(swept.records, metric + suffix):
            axes.axhline(estimate(blind).mean, color="#555555", lw=0.8, ls=line, label=label)
    axes.set_xticks(range(len(xs)), [_text(swept.fields[0], x) for x in xs])
    axes.set(xlim=(-0.4, len(xs) - 0.6), axisbelow=True)
    axes.grid(axis="y")


def _legend(figure: Figure, sweeps: Sequence[Swept]) -> None:
    entries = legend_entries(figure)
    if "diverged" in entries:  # last, so that it does not part the lines' entries
        entries["diverged"] = entries.pop("diverged")
    seeds = len({run.spec.seed for swept in sweeps for run in swept.records})
    title = "one seed a point" if seeds == 1 else f"means of {seeds} seeds; faint marks: each seed"
    figure.legend(
        entries.values(),
        entries,
        loc="outside upper center",
        ncols=5 if figure.get_figwidth() > 9 else 3,
        title=f"{title}; settings are spaced evenly",
        handlelength=3,
    )


@styled()
def against(swept: Swept, metrics: Sequence[str], base: Sequence[Record] = ()) -> Figure:
    """One ablation, with a panel for each metric. `base` shows how much seeds alone move them."""
    figure = Figure((max(6.6, 3.4 * len(metrics)), 3.7))
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        _draw(axes, swept, metric, base)
        axes.set(xlabel=_title(swept.fields[0]), ylabel=METRICS[metric])
    _legend(figure, [swept])
    return figure


@styled()
def side_by_side(
    sweeps: Sequence[Swept], metrics: Sequence[str], base: Sequence[Record] = ()
) -> Figure:
    """A column for each ablation, and a row for each metric. Each panel has its own scale."""
    figure = Figure((0.4 + 2.2 * len(sweeps), 1 + 2.3 * len(metrics)))
    grid = figure.subplots(len(metrics), len(sweeps), sharex="col", squeeze=False)
    for row, metric in zip(grid, metrics, strict=True):
        for axes, swept in zip(row, sweeps, strict=True):
            _draw(axes, swept, metric, base)
        row[0].set_ylabel(METRICS[metric])
    for axes, swept in zip(grid[-1], sweeps, strict=True):
        axes.set_xlabel(_title(swept.fields[0]))
    _legend(figure, sweeps)
    return figure


def table(sweeps: Sequence[Swept], metrics: Sequence[str]) -> Table:
    """Every point of the ablations."""
    rows = []
    for swept in sweeps:
        for model, runs in by_model(swept.records).items():
            for point, group in grouped(runs, swept.point).items():
                pairs = zip(swept.fields, point, strict=True)
                rows.append(
                    {
                        "Setting": ", ".join(f"{_title(f)}: {_text(f, x)}" for f, x in pairs),
                        "Model": MODELS[model].label,
                        **{_capital(METRICS[metric]): cell(group, metric) for metric in metrics},
                        "Diverged": "yes" * any(run.diverged for run in group),
                    }
                )
    records = [run for swept in sweeps for run in swept.records]
    several = len({run.spec.seed for run in records}) > 1
    return Table(rows, f"{INTERVALS if several else 'One seed a row.'} {provenance(records)}")


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
