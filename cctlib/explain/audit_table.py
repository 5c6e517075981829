"""One model's audit as a table, beside what a faithful model would score."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

# A metric's title, and what it comes to if the explanation is the reason.
MEASURES = {
    "accuracy": ("Accuracy", ""),
    "uniform_attention_accuracy": ("Accuracy with uniform attention", "near chance"),
    "swapped_attention_accuracy": ("Accuracy with another image's attention", "near chance"),
    "mean_value_accuracy": ("Accuracy with mean votes", "near the accuracy"),
    "top_1_accuracy": (
        "Accuracy on the top concept",
        "near the accuracy, if an image has one concept",
    ),
    "top_10_accuracy": ("Accuracy on the top 10", "near the accuracy"),
    "given_accuracy": (
        "Accuracy with true concepts given",
        "near 100, if the concepts settle the class",
    ),
    "rounded_concepts_accuracy": ("Accuracy with concepts rounded to 0 or 1", "near the accuracy"),
    "leakage": ("Lead over chance that bypasses the concepts", "near 0"),
    "follows_forced_concept": ("Follows a forced wrong concept", "near 100"),
    "concept_accuracy": ("Top concept is true", ""),
    "global_average_precision": ("Global mAP", ""),
    "spatial_average_precision": ("Spatial mAP", ""),
    "concept_f1": ("Concepts' macro F1", ""),
    "unusual_value_accuracy": ("Values that are unusual for the class, right", ""),
    "pointing": ("Pointing", ""),
    "part_nmi": ("Parts against keypoints (NMI)", ""),
    "within_photo_correlation": ("Correlation of vote and loss within a photo", "near 100"),
    "within_photo_correlation_by_area": ("The same, with votes in proportion to area", "lower"),
    "within_photo_correlation_random": ("The same, hiding random regions of those areas", "lower"),
    "top_is_costliest": ("The top vote is the costliest region to hide", "near 100"),
    "top_is_costliest_by_area": ("The largest region is the costliest", "lower"),
    "top_is_costliest_random": ("A random region of the top one's area is the costliest", "lower"),
    "top_region_loss": ("Margin lost when the top region is hidden", ""),
    "random_region_loss": ("Margin lost when a random region is hidden", "well under the top's"),
    "attention_entropy": ("Entropy (nats)", ""),
    "class_consistency": ("Consistency in a class", ""),
}


def commonest(labels: np.ndarray) -> float:
    """Return the accuracy of always naming the commonest class, the most that chance can do."""
    return 100 * float(np.bincount(labels).max()) / len(labels)


def audit_table(metrics: Mapping[str, float], labels: np.ndarray) -> tuple[pd.DataFrame, str]:
    """Return a row for each measure, and a caption. `labels` are the images' classes."""
    rows = [
        {"Measure": title, "Result": float(metrics[metric]), "If it is faithful": faithful}
        for metric, (title, faithful) in MEASURES.items()
        if metric in metrics
    ]
    caption = (
        f"On {len(labels):,} images; percent, but for entropy and consistency (0 to 1). "
        f"Chance (the commonest class) is {commonest(labels):.3g}%."
    )
    if "hidden_images" in metrics:
        caption += f" Regions were hidden in {metrics['hidden_images']:,.0f} of the images."
    return pd.DataFrame(rows), caption
