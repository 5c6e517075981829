"""The papers' numbers: test accuracy in percent, as printed. None of these is ours.

From Hong and Pavlic, arXiv 2305.15775v1. The spreads are 95% intervals for CIFAR-100 (Table 1)
and standard deviations for MNIST.
"""

RESULTS = {
    ("mnist", "ct", "accuracy"): "97.9 ± 0.4",
    ("mnist", "cct-sa", "accuracy"): "98.9 ± 0.3",
    ("cifar100", "linear", "accuracy"): "86.2 ± 0.3",
    ("cifar100", "ct", "accuracy"): "92.1 ± 0.2",
    ("cifar100", "ct", "concept_accuracy"): "73.3 ± 2.9",
    ("cifar100", "cct-sa", "accuracy"): "92.6 ± 0.1",
    ("cifar100", "cct-sa", "concept_accuracy"): "80.3 ± 0.4",
}

# Rows that the paper itself quotes from Hoernle et al. (2022).
QUOTED = {
    "cifar100": {
        "Wide ResNet 28-10": {"accuracy": "83.2 ± 0.2"},
        "Hierarchical model": {"accuracy": "84.7 ± 0.1", "concept_accuracy": "71.2 ± 0.2"},
        "DL2": {"accuracy": "84.3 ± 0.1", "concept_accuracy": "75.3 ± 0.1"},
        "MultiplexNet": {"accuracy": "85.4 ± 0.3", "concept_accuracy": "74.4 ± 0.2"},
    }
}

NOTES = {
    "mnist": "Published MNIST figures are from the paper's first version (196 tokens); their ± is "
    "a standard deviation.",
    "cifar100": "Published CIFAR-100 figures are from Table 1 of the paper's first version, with a "
    "ViT-Tiny trained whole.",
}

PARAMETERS = {("cifar100", "ct"): "5.7M", ("cifar100", "cct-sa"): "6.0M"}
