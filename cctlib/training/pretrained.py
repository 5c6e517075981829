"""Builds a backbone from its spec, with its weights and its own preprocessing."""

import inspect
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import timm
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import LocalEntryNotFoundError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from cctlib.data.transforms import Preprocessing
from cctlib.errors import InputError, MissingWeightsError
from cctlib.models.backbones import Backbone, TimmBackbone
from cctlib.registry import BACKBONES
from cctlib.spec import BackboneSpec


class HubModel(NamedTuple):
    architecture: str
    norm_eps: float
    preprocessing: Preprocessing
    revision: str  # pinned, so that a change on the hub changes no result


DINO = Preprocessing(224, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, "bicubic", 0.875)
HUB_MODELS = {
    "facebook/dinov2-small": HubModel(
        "vit_small_patch14_dinov2", 1e-6, DINO, "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    ),
    "facebook/dinov2-base": HubModel(
        "vit_base_patch14_dinov2", 1e-6, DINO, "f9e44c814b77203eaa57a6bdbbd535f21ede1415"
    ),
    "google/vit-base-patch16-224": HubModel(
        "vit_base_patch16_224",
        1e-12,
        Preprocessing(224, (0.5,) * 3, (0.5,) * 3, "bilinear"),
        "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    ),
}
RESIZABLE = ["vision_transformer", "vision_transformer_hybrid", "deit", "eva"]  # timm's families

# Names in Hugging Face's ViT and DINOv2 checkpoints, and timm's for the same tensors.
RENAMES = {
    r"^vit\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer\.": "blocks.",
    r"^layernorm\.": "norm.",
    r"\.attention\.attention\.": ".attn.",
    r"\.attention\.output\.dense": ".attn.proj",
    r"\.intermediate\.dense": ".mlp.fc1",
    r"\.output\.dense": ".mlp.fc2",
    r"\.layernorm_before": ".norm1",
    r"\.layernorm_after": ".norm2",
    r"\.layer_scale(\d)\.lambda1": r".ls\1.gamma",
}


def preprocessing_for(spec: BackboneSpec) -> Preprocessing:
    if spec.name in BACKBONES.loaded():
        size, mean, std = BACKBONES[spec.name].input_format(spec.options)
        own = Preprocessing(size, mean, std, "bilinear")
    elif spec.name in HUB_MODELS:
        own = HUB_MODELS[spec.name].preprocessing
    else:
        config = _timm_config(spec.name)
        own = Preprocessing(
            config.input_size[-1], config.mean, config.std, config.interpolation, config.crop_pct
        )
    if spec.normalise == "imagenet":
        own = replace(own, mean=IMAGENET_DEFAULT_MEAN, std=IMAGENET_DEFAULT_STD)
    if spec.stretch:
        own = replace(own, crop=None, central=spec.central)
    interpolation = spec.interpolation or own.interpolation
    size = (spec.size or own.size) * spec.zoom
    return replace(own, size=size, interpolation=interpolation, trim=spec.trim, grey=spec.grey)


def build_backbone(spec: BackboneSpec, revision: str = "") -> Backbone:
    """Build the backbone that `spec` names. It is random only if the spec says `untrained`.

    `revision` is that of its weights on the model hub, if they must be the same as before.
    """
    backbone: Backbone
    hub = HUB_MODELS.get(spec.name)
    fetched = None
    if spec.name in BACKBONES.loaded():
        if spec.weights == "pretrained":
            raise MissingWeightsError(
                f"The {spec.name} backbone has no pretrained weights. "
                "Set weights to 'untrained' or to a file."
            )
        backbone = network = BACKBONES[spec.name](**spec.options)
    else:
        fetched = _download(spec.name, revision) if spec.weights == "pretrained" else None
        network = _timm_network(spec, None if hub else fetched)
        backbone = TimmBackbone(network)
        backbone.revision = fetched.parent.name if fetched else ""
    if spec.weights_file:
        _load(network, spec.weights_file)
    elif hub and fetched:  # timm has loaded its own models' weights
        _load(network, fetched)
    backbone.finetune(spec.finetune)
    return backbone


def _download(name: str, revision: str) -> Path:
    if name in HUB_MODELS:
        repository = name
        file = "model.safetensors"
        revision = revision or HUB_MODELS[name].revision
    else:
        config = _timm_config(name)
        repository = config.hf_hub_id
        file = config.hf_hub_filename or "model.safetensors"
    where: dict[str, Any] = {"repo_id": repository, "filename": file, "revision": revision or None}
    try:
        with suppress(LocalEntryNotFoundError):
            return Path(hf_hub_download(**where, local_files_only=True))
        # Once, and briefly: the download itself would retry a silent server for minutes.
        get_hf_file_metadata(hf_hub_url(**where), timeout=10)
        return Path(hf_hub_download(**where))
    except Exception as error:  # the hub's client raises many unrelated kinds
        raise _unavailable(name, error) from error


def _timm_config(name: str) -> Any:
    name = name.removeprefix("timm/")
    try:
        if timm.is_model(name):
            return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:  # a known architecture with an unknown tag
        pass
    raise InputError(
        f"Unknown backbone {name!r}. Use {', '.join(map(repr, [*BACKBONES, *HUB_MODELS]))}, or a "
        "ViT, Swin, ConvNeXt or ResNet from timm.list_pretrained()."
    )


def _timm_network(spec: BackboneSpec, weights: Path | None) -> Any:
    hub = HUB_MODELS.get(spec.name)
    name = hub.architecture if hub else spec.name.removeprefix("timm/")
    options: dict[str, Any] = {"num_classes": 0, **spec.options}
    if _timm_config(name).fixed_input_size:
        options["img_size"] = preprocessing_for(spec).size // spec.zoom
    if spec.zoom > 1 and timm.models.is_model_in_modules(name, RESIZABLE):
        options["dynamic_img_size"] = True  # crops are smaller than whole images
    if weights:
        source = {"file": str(weights), "custom_load": False}
        try:
            return timm.create_model(name, True, pretrained_cfg_overlay=source, **options)
        except Exception as error:
            raise _unavailable(name, error) from error
    if hub and spec.weights != "untrained":
        options["weight_init"] = "skip"  # all of them are loaded next
    network = timm.create_model(name, **options)
    for module in network.modules():
        if hub and isinstance(module, nn.LayerNorm):
            module.eps = hub.norm_eps
    return network


def _unavailable(name: str, error: Exception) -> MissingWeightsError:
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return MissingWeightsError(
        f"Cannot get the weights of {name!r} ({reason}). Check the connection to huggingface.co. "
        "Or download them elsewhere, and name that file with --weights (backbone.weights in a "
        "spec). --profile smoke tries things out with no download."
    )


def _load(network: nn.Module, file: Path) -> None:
    state = _read(file)
    if any(".attention.attention." in name for name in state):
        state = _from_transformers(state)
    # timm's per-family filter renames other publishers' keys and resizes position embeddings.
    adapt = getattr(inspect.getmodule(type(network)), "checkpoint_filter_fn", None)
    try:
        if adapt:
            state = adapt(state, network)
        missing, _ = network.load_state_dict(state, strict=False)
        fault = f"{len(missing)} tensors are missing, such as {missing[0]}" if missing else ""
    except (RuntimeError, KeyError, ValueError) as error:
        fault = " ".join(str(error).split())[:200]
    if fault:
        raise MissingWeightsError(
            f"{file} does not fit this backbone: {fault}. Name the architecture it was saved from."
        )


def _read(file: Path) -> dict[str, Tensor]:
    try:
        if file.suffix == ".safetensors":
            return safetensors.torch.load_file(file)
        state = torch.load(file, map_location="cpu", weights_only=True)
        return dict(state.get("state_dict", state.get("model", state)))
    except FileNotFoundError:
        raise MissingWeightsError(
            f"No weights file at {file}. Give a file's path, 'pretrained' or 'untrained'."
        ) from None
    except Exception as error:  # an unpickler fails in many unrelated ways
        raise MissingWeightsError(
            f"{file} is damaged, or holds more than tensors. Fetch it again, or save the "
            "network's state_dict() with safetensors."
        ) from error


def _from_transformers(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in state.items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    for name in [name for name in renamed if ".attn.query." in name]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace("query", "qkv")] = torch.cat(parts)
    return renamed
