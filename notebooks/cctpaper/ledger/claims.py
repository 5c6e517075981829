"""The papers' claims, each with the measurement that tests it."""

from collections.abc import Callable
from functools import partial

from cctlib.spec import ModelName
from cctpaper.ledger import evidence
from cctpaper.ledger.evidence import ablation, ahead
from cctpaper.ledger.rules import Claim, Finding, Shelf
from cctpaper.released import published

NAMES = {"linear": "the plain ViT-Tiny", "ct": "CT", "cct-sa": "CCT (SA)"}
TASKS = {
    ("mnist", "accuracy"): "MNIST odd/even",
    ("cifar100", "accuracy"): "CIFAR-100 super-class",
    ("cifar100", "concept_accuracy"): "CIFAR-100 fine class",
    ("cub", "accuracy"): "CUB",
    ("imagenet", "accuracy"): "ImageNet",
}
CONSTRAINED = ("hierarchical", "dl2", "multiplexnet")
EXPLAINABLE = ("protopnet", "protopool", "deformable-protopnet", "protopformer", "pipnet", "botcl")
IN_WORDS = "in words"
Row = tuple[str, str, Callable[[Shelf], Finding]]  # a statement, its figure, and its test


def _table(name: str) -> str:
    return f"results/tables/{name}.md"


def _figure(name: str) -> str:
    return f"figures/{name}.png"


def _accuracy(title: str, name: str, model: str, metric: str, stated: str) -> Claim:
    measure = partial(evidence.accuracy, name=name, model=model, metric=metric, published=stated)
    statement = f"{TASKS[name, metric]}: {title}"
    return Claim(statement, stated, measure, _table(f"{name}_accuracy"), "accuracy")


def numbers() -> list[Claim]:
    claims = [
        _accuracy(NAMES[model], name, model, metric, stated)
        for (name, model, metric), stated in published.RESULTS.items()
        if name != "imagenet"  # its table was not available
    ]
    model: ModelName
    for model in ("ct", "cct-sa"):
        stated = published.PARAMETERS["cifar100", model]
        measure = partial(evidence.parameters, model=model, published=stated)
        statement = f"Parameters on CIFAR-100: {NAMES[model]}"
        claims.append(Claim(statement, stated, measure, _table("setup_parameters"), "design"))
    return claims


def quoted() -> list[Claim]:
    return [
        _accuracy(title, name, published.OURS.get(title, title), metric, stated)
        for name, methods in published.QUOTED.items()
        for title, scores in methods.items()
        for metric, stated in scores.items()
    ]


def _beats(statement: str, name: str, rivals: tuple[str, ...], metric: str = "accuracy") -> Claim:
    model = "cct-boqsa" if name == "imagenet" else "cct-sa"  # the variant that the papers lead with
    pair = [published.RESULTS.get((name, each, metric), "") for each in (model, rivals[0])]
    stated = " against ".join(pair) if all("±" in text for text in pair) else IN_WORDS
    measure = partial(ahead, name=name, model=model, rivals=rivals, score=metric)
    return Claim(f"{statement}: {TASKS[name, metric]}", stated, measure, _table(f"{name}_accuracy"))


def in_words() -> list[Claim]:
    claims = [_beats("CCT beats CT", name, ("ct",), metric) for name, metric in TASKS]
    claims += [
        _beats("CCT beats the plain backbone", "cifar100", ("linear",)),
        _beats("CCT beats Wide ResNet 28-10", "cifar100", ("wide-resnet",)),
        *(
            _beats("CCT beats the constraint methods", "cifar100", CONSTRAINED, metric)
            for metric in ("accuracy", "concept_accuracy")
        ),
        *(
            _beats("CCT beats the six methods that the authors ran", name, EXPLAINABLE)
            for name in ("cifar100", "cub", "imagenet")
        ),
        _beats("CCT beats CEM", "cub", ("cem",)),
    ]
    best = str(max((published.MULTI_STAGE | published.END_TO_END).values()))
    claims.append(_accuracy("CCT beats the best method quoted", "cub", "cct-sa", "accuracy", best))
    claims += [Claim(text, IN_WORDS, measure, file, "design") for text, file, measure in DESIGN]
    return claims + [Claim(text, IN_WORDS, measure, file) for text, file, measure in COMPARISONS]


def _on_cifar(model: str, rival: str, metric: str) -> partial:
    return partial(ahead, name="cifar100", model=model, rivals=[rival], score=metric)


DESIGN: list[Row] = [
    (
        "Faithful, as the authors define it: less attention to a concept never helps the class "
        "that it favours",
        "docs/method.md",
        evidence.proposition,
    ),
    (
        "Faithful by design, in our stronger reading: the attention shown carries the decision",
        _figure("audit_leak"),
        evidence.carried,
    ),
    (
        "CCT has no appreciable cost over CT: parameters",
        _table("setup_parameters"),
        evidence.extra_parameters,
    ),
    ("CCT has no appreciable cost over CT: time", _table("speed_overhead"), evidence.extra_time),
    (
        "Prototype methods run short of memory as classes grow, and CCT does not (a step's peak "
        "at least doubles for ProtoPNet, and not for CCT)",
        _figure("rivals_memory"),
        evidence.memory_growth,
    ),
]
COMPARISONS: list[Row] = [
    (
        "CCT's attention is sparser (CIFAR-100: CT's entropy against CCT's)",
        _table("cifar100_explanations"),
        _on_cifar("ct", "cct-sa", "attention_entropy"),
    ),
    (
        "It varies less within a class (CIFAR-100: CCT's consistency against CT's)",
        _table("cifar100_explanations"),
        _on_cifar("cct-sa", "ct", "concept_consistency"),
    ),
    (
        "CCT needs fewer MNIST images (mean accuracy over the sizes, against CT)",
        _figure("mnist_train_size"),
        evidence.fewer_images,
    ),
    (
        "CCT converges sooner (MNIST: validation accuracy in the first third, against CT)",
        _figure("mnist_learning_curves"),
        partial(ahead, name="mnist", model="cct-sa", rivals=["ct"], score=evidence.early_accuracy),
    ),
    (
        "On CIFAR-100 CCT learns in two stages: accuracy first, then the explanation",
        _figure("cifar100_learning_curves"),
        evidence.two_stages,
    ),
    (
        "CT is more often right through the wrong fine class than CCT",
        _figure("cifar100_attention"),
        _on_cifar("ct", "cct-sa", "right_class_wrong_concept"),
    ),
    *(
        (
            statement,
            _figure(figure),
            partial(ablation, sweep=sweep, claimed=claimed, rival=rival, model=model),
        )
        for statement, figure, sweep, model, claimed, rival in [
            (
                "On CUB global concepts matter more (that stream alone, against the spatial one)",
                *("cub_choices", "streams", "cct-boqsa"),
                lambda spec: spec.head.streams == "global",
                lambda spec: spec.head.streams == "spatial",
            ),
            (
                "Spatial concepts can add noise (the global stream alone, against both)",
                *("cub_choices", "streams", "cct-boqsa"),
                lambda spec: spec.head.streams == "global",
                lambda spec: spec.head.streams == "both",
            ),
            (
                "Lambda from 0 to 10 is best, and more does harm",
                *("cub_lambda", "lambda", "cct-boqsa"),
                lambda spec: spec.train.explanation <= 10,
                lambda spec: spec.train.explanation > 10,
            ),
            (
                "1e-4 is the best rate swept",
                *("cub_rate", "rate", "cct-boqsa"),
                lambda spec: spec.train.lr == 1e-4,
                lambda spec: spec.train.lr != 1e-4,
            ),
            (
                "One step serves SA better than several",
                *("cub_choices", "steps", "cct-sa"),
                lambda spec: spec.head.steps == 1,
                lambda spec: spec.head.steps != 1,
            ),
        ]
    ),
    (
        "Latent concepts are meaningful (a weak test: a concept's top five birds share a class "
        "more often than random ones)",
        _figure("cub_latent"),
        evidence.latent_purity,
    ),
    (
        "They retrieve related images (precision at 5, against chance)",
        _figure("cub_queries"),
        evidence.latent_retrieval,
    ),
    (
        "They cluster related images (NMI, against chance)",
        _table("cub_retrieval"),
        evidence.latent_clusters,
    ),
    (
        "With 50 concepts, BO-QSA mostly beats the plain backbone below 800 classes",
        _figure("imagenet_by_classes"),
        evidence.below_800_classes,
    ),
    ("With 150 concepts it does at 1,000 classes", "", evidence.at_1000_classes),
]
