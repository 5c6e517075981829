"""A spec describes one run completely.

A record's key is its spec less the fields at their defaults, so a default here must never change
its value or its meaning. New options get a default that keeps today's behaviour.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cctlib.errors import InputError
from cctlib.files import digest, file_digest

Profile = Literal["smoke", "laptop", "paper"]
NAME = r"[a-z0-9][a-z0-9_-]*"  # of anything that is registered
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
Augmentation = Literal[
    "none",
    "resized-crop",
    "flip-rotate",
    "flip-rotate-reflect",
    "crop-flip",
    "stretch-crop-flip",
    "pad-flip",
]


class Strict(pydantic.BaseModel):
    """A frozen model that refuses unknown names."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Any, what: str) -> Self:
        """Validate `values`, and report every fault in them at once."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            faults = [
                f"{'.'.join(map(str, fault['loc'])) or 'as a whole'}: "
                + ("no such name" if fault["type"] == "extra_forbidden" else fault["msg"])
                + ("" if fault["type"] == "missing" else f" (got {fault['input']!r:.60})")
                for fault in error.errors()
            ]
            raise InputError(f"Cannot use {what}:\n  " + "\n  ".join(faults)) from None


class AttributeRule(Strict):
    """Keep an attribute that `share` percent of a class's images have, in this many `classes`."""

    share: Annotated[float, Field(gt=0, le=100)] = 45
    classes: PositiveInt = 8


class DataSpec(Strict):
    """Which images a run uses, and which of their labels."""

    name: str  #: a built-in or a registered data set
    validation: PositiveInt | None = None  #: images held out of the training set
    validation_per_class: PositiveInt | None = None  #: the same by class, at most a fifth of each
    train_size: PositiveInt | None = None  #: a seeded draw from the rest; None takes it all
    classes: PositiveInt | None = None  #: the first N; None takes them all
    crop_to_box: bool = False  #: for data with boxes; an error on any other
    augment: Augmentation = "none"  #: of the training images
    attributes: AttributeRule | None = None  #: CUB; None is the paper's list of 108
    by_image: bool = False  #: CUB: insist on each image's own labels, though some may have none
    labelled: Annotated[float, Field(gt=0, le=1)] = 1  #: share of training images with concepts
    all_global: bool = False  #: the spatial concepts join the global ones, and lose their places
    shuffle_concepts: bool = False  #: a control: training images take one another's concept labels

    @pydantic.model_validator(mode="after")
    def _one_validation_rule(self) -> Self:
        if (self.validation is None) == (self.validation_per_class is None):
            raise ValueError("give exactly one of validation and validation_per_class")
        return self


class BackboneSpec(Strict):
    """The network that turns an image into tokens. A frozen one's tokens are cached."""

    name: str  #: compact, wide-resnet, facebook/dinov2-small, or one of timm's
    weights: str = "pretrained"  #: or "untrained", or the path of a file
    options: dict[str, bool | int | float | str | tuple[int, ...]] = {}  #: for the constructor
    size: PositiveInt | None = None  #: pixels a side; None is the backbone's own
    stretch: bool = False  #: resize the whole image, in place of the backbone's centre crop
    central: Annotated[float, Field(gt=0, le=1)] = 1.0  #: the share of a stretched side to keep
    interpolation: Literal["bilinear", "bicubic"] | None = None  #: None is the backbone's own
    normalise: Literal["own", "imagenet"] = "own"  #: whose mean and deviation
    finetune: Literal["none", "all"] | PositiveInt = "none"  #: a number N: the last N blocks
    pool: PositiveInt | None = None  #: average the patches down to this many a side
    whiten: Annotated[float, Field(ge=0, le=1)] = 0  #: how far to decorrelate the summary token
    bf16: bool = False  #: compute the cached tokens in bfloat16, which some processors do faster
    trim: bool = False  #: cut plain borders off each image
    grey: bool = False  #: read each image without its colours
    zoom: PositiveInt = 1  #: read images at this multiple of `size`, so that crops stay sharp

    @pydantic.field_validator("options", mode="before")
    @classmethod
    def _none_clears(cls, options: Any) -> Any:
        """Let None clear the options. An empty mapping is merged, and would keep the old ones."""
        return {} if options is None else options

    @pydantic.model_validator(mode="after")
    def _whiten_frozen_features(self) -> Self:
        if self.whiten and self.finetune != "none":
            raise ValueError("only a frozen backbone's features can be whitened")
        return self

    @property
    def weights_file(self) -> Path | None:
        named = self.weights in ("pretrained", "untrained")
        return None if named else Path(self.weights).expanduser()


class HeadSpec(Strict):
    """The part between the tokens and the class."""

    width: PositiveInt | None = None  #: d; None is the backbone's width
    heads: PositiveInt = 2  #: as for `ConceptHead`, like the fields that have no note
    steps: PositiveInt | None = None  #: None is the variant's own
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    streams: Literal["both", "global", "spatial"] = "both"  #: of those that the data has
    slots_read: Literal["summary", "patches"] = "summary"
    global_tokens: Literal["summary", "patches"] = "summary"
    spatial_slots: bool = True  #: False keeps constant concepts in a CCT's spatial stream
    spatial_position: bool = True
    latent_concepts: NonNegativeInt = 0  #: unlabelled spatial concepts, in place of the data's
    relations: bool = False  #: the two streams' slots exchange information
    top_k: PositiveInt | None = None  #: keep only each token's strongest k concepts
    feature_dropout: Annotated[float, Field(ge=0, lt=1)] = 0  #: on the tokens that the head reads
    vote_scale: PositiveFloat = 10  #: how fast a table of votes learns, against the rest
    # The rest are for cct-grounded.
    parts: PositiveInt = 12  #: that named concepts are read from; with none, `latent_concepts` says
    background: NonNegativeInt = 4  #: slots that take patches, and do not vote
    shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.1  #: of a part's covariance
    isolate: bool = False  #: each region goes through the backbone alone
    regions: Literal["slots", "parts", "windows"] = "slots"  #: the last two: isolated or measured
    measured: bool = False  #: a linear classifier reads the whole photo, and votes are measured
    least_presence: Annotated[float, Field(ge=0, lt=1)] = 0  #: under which a slot casts no vote
    crops: NonNegativeInt = 3  #: examples that are kept of each class's typical parts


class RivalSpec(Strict):
    """For other papers' methods. Their depth is the head's `width`."""

    per_class: PositiveInt = 10  #: prototypes, or ProtoPool's slots
    units: PositiveInt | None = None  #: ProtoPool's pool, PIP-Net's prototypes, BotCL's concepts
    weights: dict[str, NonNegativeFloat] = {}  #: of loss terms, in place of the method's own
    original: bool = False  #: follow the method's official code more closely; see docs/rivals.md
    prototype_pace: PositiveFloat = 1  #: the prototypes' rate, as a multiple of `train.lr`


class TrainSpec(Strict):
    """The optimiser, its schedule, and the weights of the losses."""

    epochs: NonNegativeInt  #: 0 is a control: the model as it starts
    lr: PositiveFloat  #: the learning rate, which decays after a linear warm-up
    backbone_pace: PositiveFloat = 1  #: the backbone's rate, as a multiple of `lr`
    warmup: NonNegativeFloat = 1  #: epochs
    epoch_steps: PositiveInt | None = None  #: a fixed step budget; None is one pass over the data
    batch: PositiveInt = 64  #: images per optimiser step
    accumulate: PositiveInt = 1  #: parts that a batch is split into, to save memory
    weight_decay: NonNegativeFloat = 1e-3
    optimiser: Literal["adamw", "sgd"] = "adamw"  #: sgd has Nesterov momentum of 0.9
    schedule: Literal["cosine", "steps"] = "cosine"  #: steps: a fifth at 30, 60 and 80% of the way
    balanced: bool = False  #: draw rare classes' images as often as common ones'
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0  #: label smoothing of the class
    explanation: NonNegativeFloat = 1  #: the paper's lambda
    sparsity: NonNegativeFloat = 0  #: weighs the attention's entropy
    interchange: NonNegativeFloat | None = None  #: None is 1 for cct-interchange, and else 0
    given: NonNegativeFloat = 0  #: weighs the cross-entropy with the true global concepts given
    concise: PositiveInt | None = None  #: adds the cross-entropy from the top N concepts alone
    location: NonNegativeFloat = 0  #: this and the next three weigh models/regularisers.py's terms
    consistency: NonNegativeFloat = 0
    distinctness: NonNegativeFloat = 0
    balance: NonNegativeFloat = 0
    losses: dict[Name, NonNegativeFloat] = {}  #: the weights of terms from `register_loss`
    keep: Literal["best", "last"] = "best"  #: the epoch tested; best is by validation cross-entropy
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = "auto"  #: auto: mixed if faster

    @property
    def micro_batch_size(self) -> int:
        """The images in one forward pass."""
        return math.ceil(self.batch / self.accumulate)


class Spec(Strict):
    """One run, completely. Unknown names are errors."""

    profile: Profile
    model: Name
    data: DataSpec
    backbone: BackboneSpec
    head: HeadSpec = HeadSpec()
    rival: RivalSpec = RivalSpec()
    train: TrainSpec
    seed: NonNegativeInt = 0
    evaluate: Literal["test", "validation"] = "test"  #: tuning runs never see the test set

    @pydantic.model_validator(mode="after")
    def _one_source_of_concepts(self) -> Self:
        if self.head.latent_concepts and self.head.streams == "global":
            raise ValueError("latent concepts are spatial, so streams cannot be 'global'")
        return self

    @pydantic.model_validator(mode="after")
    def _bf16_for_the_cache(self) -> Self:
        if self.backbone.bf16 and (self.backbone.finetune, self.data.augment) != ("none", "none"):
            raise ValueError(
                "backbone.bf16 is for cached tokens, so for a frozen backbone with no "
                "augmentation; otherwise set train.precision"
            )
        return self

    @property
    def interchange(self) -> float:
        """The weight of the interchange loss."""
        if self.train.interchange is not None:
            return self.train.interchange
        return 1.0 if self.model == "cct-interchange" else 0.0

    @property
    def key(self) -> str:
        """The name of this run's record."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        file = self.backbone.weights_file
        if file and file.is_file():
            fields["backbone"]["weights"] = file_digest(file)  # the content counts, not the path
        return f"{self.data.name}-{self.model}-{self.profile}-s{self.seed}-{digest(fields)[:10]}"

    def update(self, changes: dict[str, Any]) -> "Spec":
        """Return a copy with nested changes, as in `spec.update({"train": {"lr": 1e-3}})`."""
        return Spec.parse(merge(self.model_dump(), changes), "this spec")


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = merge(base[name], value) if nested else value
    return merged
