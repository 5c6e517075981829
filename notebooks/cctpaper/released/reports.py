"""Tables and sentences made from records."""

from collections.abc import Sequence

import pandas as pd

from cctlib import Record
from cctlib.explain.text import Table, Text
from cctlib.runs.frame import COLUMNS
from cctlib.spec import ModelName
from cctpaper import published, summary
from cctpaper.captions import INTERVALS, provenance
from cctpaper.released import shapes
from cctpaper.released.results import framed, grouped, values
from cctpaper.stats import ci95, difference, estimate

LINEAR = summary.LINEAR
PROBE = f" {summary.PROBE}"
AUDIT = {
    "accuracy": "Accuracy",
    "uniform_attention_accuracy": "with uniform attention",
    "follows_forced_concept": "Follows a forced wrong concept",
    "right_class_wrong_concept": "Right class, wrong concept",
    "attention_entropy": "Entropy (nats)",
    "concept_consistency": "Consistency",
}


def cell(records: Sequence[Record], metric: str, digits: int = 2) -> str:
    found = values(records, metric)
    return estimate(found).text(digits) if found else ""


def accuracy(records: Sequence[Record], paper: str, target: str, concept: str = "") -> Table:
    """Class and concept accuracy beside the numbers published for the data set `paper`."""
    runs = framed(records)
    printed = published.numbers().query("dataset == @paper").set_index("method")
    quoted = printed.index[printed.quoted].unique()
    table = pd.DataFrame(index=pd.Index([*runs.method, *quoted], name="Model").unique())
    titles = {"accuracy": target} | ({"concept_accuracy": concept} if concept else {})
    for metric, title in titles.items():
        scores = runs.reindex(columns=["method", metric]).dropna().groupby("method")[metric]
        table[f"{title}, ours_mean"] = scores.mean()
        table[f"{title}, ours_ci95"] = scores.agg(ci95)
        table[f"{title}, each seed"] = scores.agg(
            lambda seeds: ", ".join(map("{:.2f}".format, seeds))
        )
        table[f"{title}, published_mean"] = printed["mean"][printed.metric == metric]
        table[f"{title}, published_spread"] = printed["spread"][printed.metric == metric]
    table["Quoted"] = pd.Series("yes", quoted)
    linear = LINEAR + PROBE if concept else LINEAR
    notes = ["Test accuracy (%).", INTERVALS, provenance(records), linear, published.NOTES[paper]]
    digits = {f"{title}, published": 1 for title in titles.values()}
    return Table(table, " ".join(notes), digits=digits)


def headline(records: Sequence[Record], profile: str) -> Table:
    return summary.headline(records, profile)


def explanations(records: Sequence[Record]) -> Table:
    """How far each model's attention explains its decision."""
    means = shapes.means(framed(records).query("model != 'linear'"), ["method"], [*AUDIT])
    caption = (
        "On the test set; percent, but for the last two columns. Consistency is the share of the "
        "attention's variance that the true concept accounts for."
    )
    return shapes.table(means, AUDIT, caption, records, {"concept_consistency": 3})


def by_train_size(records: Sequence[Record]) -> Table:
    titles = {
        "accuracy": "accuracy",
        "last_epoch_accuracy": "at the last epoch",
        "validation_explanation_loss": "explanation loss",
    }
    means = shapes.means(framed(records, ["train_size"]), ["train_images", "method"], [*titles])
    wide = means.unstack("method").sort_index()
    wide.columns = [f"{method} {titles[metric]}_{kind}" for metric, kind, method in wide]
    return shapes.table(wide, {}, "Test accuracy (%) and validation explanation loss.", records)


def tuning(trials: Sequence[Record]) -> Table:
    if not trials:
        return Table([{"Trial": "none"}], "This profile takes the paper's settings, untuned.")
    fields = [column for column in COLUMNS.values() if column != "dataset"]
    runs = framed(trials, fields).rename(columns={"explanation": "lambda"})
    settings = runs.filter([*fields, "lambda"])
    varied = settings.groupby(runs.method).transform("nunique") > 1
    named = settings.apply(lambda column: f"{column.name} " + column.map(str)).where(varied)
    titles = {"validation_accuracy": "Class", "validation_concept_accuracy": "Concept"}
    scores = runs.filter([*titles]).rename(columns=titles)
    best = scores.mean(axis=1).fillna(0).groupby(runs.method).idxmax()
    described = named.apply(lambda trial: ", ".join(trial.dropna()), axis=1)
    table = pd.DataFrame({"Model": runs.method, "Trial": described}).join(scores)
    table["Best"] = pd.Series("yes", best)
    caption = "Validation accuracy (%) of every tuning trial."
    if "Concept" in scores:
        caption += " Best is by the mean of the two."
    return Table(table.reset_index(drop=True), f"{caption} {provenance(trials)}")


def _verdicts(runs: pd.DataFrame, metric: str, theirs: Sequence[float]) -> str:
    """Each CCT less the rival, and whether Welch's 95% interval excludes zero."""
    verdicts = []
    for method, scores in runs[runs.model.str.startswith("cct")].groupby("method", sort=False):
        gap = difference(scores[metric], theirs)
        digits = 3 if max(abs(gap.mean), gap.ci95) < 0.1 else 2
        verdicts.append(f"{method} {gap.signed(digits)} ({gap.reading})")
    return "; ".join(verdicts)


def compare(records: Sequence[Record], metric: str, title: str, rival: ModelName = "ct") -> Text:
    runs = framed(records)
    others = runs[runs.model != rival]
    lines = [
        f"{title}, against {method}: {_verdicts(others, metric, theirs[metric])}."
        for method, theirs in runs[runs.model == rival].groupby("method", sort=False)
    ]
    return Text("\n".join(lines))


def against_runs(
    records: Sequence[Record], rivals: Sequence[Record], title: str, metric: str = "accuracy"
) -> Text:
    """Accuracy against a metric of other runs, which `title` names."""
    theirs = values(rivals, metric)
    verdicts = _verdicts(framed(records), "accuracy", theirs)
    return Text(f"{title}: {estimate(theirs).text()}. Against it: {verdicts}.")


def compare_by_train_size(records: Sequence[Record], metric: str, title: str) -> Text:
    groups = sorted(grouped(records, lambda run: run.data.train).items())
    lines = (compare(runs, metric, f"{title} from {size:,} images").text for size, runs in groups)
    return Text("\n".join(lines))


def findings(records: Sequence[Record], target: str, concept: str = "") -> Text:
    """The paper's claim that CCT beats CT and the plain backbone, put to our runs."""
    metrics = {"accuracy": f"{target} accuracy"}
    metrics |= {"concept_accuracy": f"{concept} accuracy"} if concept else {}
    rivals: tuple[ModelName, ...] = ("ct", "linear")
    lines = (compare(records, *pair, rival).text for rival in rivals for pair in metrics.items())
    return Text("\n".join(lines))
