"""Whether to trust a model, in four sentences. `result` is what `cctlib.train` returns."""

from typing import Any, NamedTuple

from markupsafe import Markup

from cctapp.defaults import GROUNDED
from cctapp.origin import Origin
from cctlib.models import ConceptHead

SIGNIFICANCE = 0.05
CORRELATED = 50  # percent that the pixel test asks for
LEANS = 5  # points of probability from which the model counts as using a suspect


class Verdict(NamedTuple):
    judgement: str
    reasons: list[str]  # the accuracy, the shortcuts and the pixel test; only `Markup` is HTML
    advice: str  # empty if no check failed


def name(text: str) -> Markup:
    """Mark a user's name in HTML, so that `cctlib rename` can find it."""
    return Markup('<span class="name">{}</span>').format(text)


def verdict(result: Any) -> Verdict:
    judgement, advice = _judgement(result)
    return Verdict(judgement, [_accuracy(result), _shortcuts(result), _pixels(result)], advice)


def explains(result: Any) -> bool:
    """Tell whether the model shows concepts or regions. A registered head need not."""
    spec, metrics = result.record.spec, result.record.metrics
    return spec.model == GROUNDED or "uniform_attention_accuracy" in metrics


def has_attention(result: Any) -> bool:
    return isinstance(result.model.network.head, ConceptHead)


def shows_places(result: Any) -> bool:
    """Tell whether the model's pictures say where in the photo a vote comes from."""
    attends_to_patches = has_attention(result) and bool(result.model.names.spatial_concepts)
    return result.record.spec.model == GROUNDED or attends_to_patches


def _ignores_attention(result: Any) -> bool:
    """Tell whether half of the model's lead over chance outlasts uniform attention."""
    if not has_attention(result) or not _beats_guessing(result):
        return False
    metrics = result.record.metrics
    halfway = (metrics["accuracy"] + metrics["commonest_class_accuracy"]) / 2
    return metrics["uniform_attention_accuracy"] >= halfway


def _passed(metrics: dict[str, float]) -> bool:
    """Tell whether the votes follow the pixels well, and better than the regions' areas do."""
    correlation = metrics["within_photo_correlation"]
    by_area = metrics["within_photo_correlation_by_area"]
    return correlation >= CORRELATED and correlation > by_area


def pictures_hold(result: Any) -> bool:
    """Tell whether the model's pictures pass every test that applies to them."""
    if shows_places(result) and not _passed(result.record.metrics):
        return False
    return explains(result) and not _ignores_attention(result)


def _beats_guessing(result: Any) -> bool:
    """Judge by the balanced accuracy, which a common class cannot inflate."""
    metrics = result.record.metrics
    return metrics["balanced_accuracy_low"] > metrics["balanced_chance"]


def _lead_over_probe(result: Any) -> float:
    """Return the lead in points, or 0 if chance explains it."""
    if result.record.metrics["probe_p_value"] >= SIGNIFICANCE:
        return 0
    return result.record.metrics["accuracy"] - result.probe.metrics["accuracy"]


def _tests_new_subjects(result: Any) -> bool:
    return len(result.data.shared) < len(result.data.given.test)


def _judgement(result: Any) -> tuple[str, str]:
    """Return the gravest finding, and what to do about it."""
    if result.data.leak:
        return (
            f"Do not trust this model yet, because {result.data.leak.headline()}.",
            "Take the photos of every class from the same sources. Converting the files is not "
            "enough, as a source leaves traces in the pixels.",
        )
    if any(suspect.lean >= LEANS for suspect in result.suspects):
        return (
            "Do not trust this model until you have checked a suspect that may be a shortcut.",
            "Look at each suspect in the report. If it is a real trait of its class, such as a "
            "defect, all is well. If it is not, remove it with cctlib repair.",
        )
    if result.data.giveaways():
        return (
            "Do not trust this model yet, because a concept gives the class away.",
            "If that concept is an outcome, and not something that a photo shows, train again and "
            "name it with --ignore.",
        )
    if not _beats_guessing(result):
        return (
            "Do not trust this model, because the test does not show that it beats guessing.",
            "Check the labels, and add photos of more subjects. If the classes differ in small "
            "details, try a larger --size.",
        )
    if not _tests_new_subjects(result):
        return (
            "Do not trust this model yet, because it was tested only on subjects that it knows.",
            "Put other subjects in the test set, or let cctlib draw the splits.",
        )
    if _lead_over_probe(result) < 0:
        return "Use this model with care, because a simpler one is more accurate.", _gap(result)
    if not pictures_hold(result):
        return (
            "You can trust this model's answers as far as its accuracy goes, but not its reasons.",
            "Do not base a decision on the regions or concepts that it shows.",
        )
    return "You can trust this model as far as its accuracy goes, on photos like these.", ""


def _gap(result: Any) -> str:
    """Advise on a model that trails the probe."""
    if any(suspect.removed for suspect in Origin.of(result.model).suspects):
        return "The probe may still be using the mark that you removed. See the repair's table."
    if result.data.concept_names:
        return "Add concepts that tell the confused classes apart, or train with no table."
    return "Try more photos, a larger --size, or the default model if you chose another."


def _accuracy(result: Any) -> str:
    metrics = result.record.metrics
    subjects = "new subjects" if _tests_new_subjects(result) else "subjects that it was trained on"
    lead = _lead_over_probe(result)
    if lead > 0:
        comparison = "clearly less"
    elif lead < 0:
        comparison = "clearly more"
    else:
        comparison = "no clear difference"
    return (
        f"It is right on {metrics['accuracy']:.1f}% of {result.record.data.test:,} test photos of "
        f"{subjects} (95% interval: {metrics['accuracy_low']:.0f} to "
        f"{metrics['accuracy_high']:.0f}), against {result.probe.metrics['accuracy']:.1f}% for a "
        f"linear probe ({comparison}) and {metrics['commonest_class_accuracy']:.1f}% for always "
        "guessing the commonest class."
    )


def _shortcuts(result: Any) -> str:
    found = []
    leak = result.data.leak
    if leak:
        found.append(Markup(leak.evidence()).format(name(result.model.names.classes[leak.label])))
    strongest = max(result.suspects, key=lambda suspect: suspect.lean, default=None)
    if strongest and strongest.lean >= LEANS:
        change = "pasting that mark on other photos" if strongest.detector else "removing colour"
        leaning = Markup("It leans on {}: {} raises the probability of {} by {:.0f} points.")
        marked = name(strongest.class_name)
        found.append(leaning.format(name(strongest.name), change, marked, strongest.lean))
    if found:
        return Markup(" ").join(found)
    giveaways = result.data.giveaways()
    if giveaways:
        listed = Markup(", ").join(map(name, giveaways))
        return Markup("The table's labels for {} follow the class exactly.").format(listed)
    if strongest:
        return Markup(
            "Something marks the photos of {} ({}), but it hardly moves the model's answers."
        ).format(name(strongest.class_name), name(strongest.name))
    return "No shortcut was found in the photos or in the files' metadata."


def _pixels(result: Any) -> str:
    metrics = result.record.metrics
    if not explains(result):
        return "It shows no concepts or regions, so it has no pictures to test."
    if shows_places(result):
        outcome = "passed" if _passed(metrics) else "failed"
        sentence = (
            f"Its pictures {outcome} the pixel test: in {metrics['hidden_images']:.0f} test "
            "photos, the correlation between a region's vote and the effect of hiding it is "
            f"{metrics['within_photo_correlation'] / 100:.2f}, against "
            f"{metrics['within_photo_correlation_by_area'] / 100:.2f} for the region's area"
        )
    else:
        sentence = "Its pictures point to no place in the photo, so the pixel test does not apply"
    if _ignores_attention(result):
        sentence += "; and with uniform attention it keeps at least half of its lead over guessing"
    return f"{sentence}."
