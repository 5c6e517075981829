"""Writes a model, with its preprocessing and its explanation, as one ONNX file."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cctlib.data import Transform
from cctlib.data.transforms import inside_borders
from cctlib.errors import CCTError, InputError
from cctlib.files import check_replaceable, save
from cctlib.models import ConceptHead, PlainOutput
from cctlib.models.output import SummedOutput
from cctlib.runs import TrainedModel, load


def export(model: TrainedModel | str | Path, out: str | Path, *, reasons: bool = True) -> Path:
    """Write one ONNX file, which runs in onnxruntime with neither torch nor cctlib.

    Its input `pixels` is uint8 (batch, height, width, 3). Its outputs are the `probabilities`; the
    `votes` (batch, concepts, classes) and the `bias`, which add up to the logits; the `regions`
    (batch, concepts, rows, columns); the `box` (left, top, right, bottom) that those cover; and
    `unfamiliar`, if the model can tell. Without `reasons` it has only the first and the last.
    """
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise CCTError("Export needs the ONNX packages. Run: pip install 'cctlib[onnx]'")
    file = Path(out).expanduser()
    if file.suffix.lower() != ".onnx":
        raise InputError(f"Cannot export to {file}. Name a file that ends in .onnx.")
    check_replaceable(file)
    model = model if isinstance(model, TrainedModel) else load(model)
    whole = Deployed(model, reasons).eval()
    pixels = torch.zeros(2, 97, 131, 3, dtype=torch.uint8)
    free = torch.export.Dim.DYNAMIC
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), _plain_operators(), warnings.catch_warnings(action="ignore"):
        names = [*whole(pixels)]  # this also refuses a model that has no votes, in our own words
        program: Any = torch.onnx.export(
            whole,
            (pixels,),
            input_names=["pixels"],
            output_names=names,
            dynamic_shapes=[{0: free, 1: free, 2: free}],
            dynamo=True,
            optimize=False,  # half of the time, and onnxruntime optimises when it opens the file
            verbose=False,
        )
    about = {"classes": model.names.classes, "concepts": whole.concepts, "model": model.spec.model}
    program.model.metadata_props.update({name: json.dumps(x) for name, x in about.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
        if node.op_type == "Einsum":
            _drop_empty_ellipses(node)
    content = program.model_proto.SerializeToString()
    _check_runs(content)
    save(file, content)
    return file


@contextmanager
def _plain_operators() -> Iterator[None]:
    """Turn off two of PyTorch's short cuts that cannot be exported."""
    fused_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no such operator
    try:
        # opt_einsum orders products by their sizes, which would fix the size of the batch.
        with torch.backends.opt_einsum.flags(enabled=False):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused_attention)


def _drop_empty_ellipses(node: Any) -> None:
    """Rewrite an Einsum's equation: in ONNX, every "..." must stand for as many axes."""
    from onnxscript import ir

    operands, result = node.attributes["equation"].value.split("->")
    terms = []
    for term, tensor in zip(operands.split(","), node.inputs, strict=True):
        letters = term.replace("...", "")
        terms.append(letters if len(letters) == len(tensor.shape) else term)
    left = ",".join(terms)
    right = result if "..." in left else result.replace("...", "")
    node.attributes["equation"] = ir.AttrString("equation", f"{left}->{right}")


def _check_runs(content: bytes) -> None:
    """Open the exported model, and run it on a batch of another shape than was traced."""
    import onnxruntime

    pixels = torch.zeros(5, 80, 64, 3, dtype=torch.uint8).numpy()
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        session.run(None, {"pixels": pixels})
    except Exception as error:  # its errors share no class of their own
        raise CCTError(f"onnxruntime cannot run this model, so it is not saved: {error}") from error


class _Streams(nn.ModuleDict):
    """The exporter writes modules' names into Python code, where `global` is a keyword."""

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix("_") for name in super().__iter__())

    def __getitem__(self, name: str) -> nn.Module:
        return super().__getitem__(f"{name}_")


class Deployed(nn.Module):
    """All of `predict` after the decoding, as tensor operations."""

    def __init__(self, model: TrainedModel, reasons: bool) -> None:
        super().__init__()
        self.model = model
        self.reasons = reasons
        self.network = copy.deepcopy(model.network).cpu()
        self.concepts: list[str] = []
        head = self.network.head
        if isinstance(head, ConceptHead):
            head.streams = _Streams({f"{name}_": each for name, each in head.streams.items()})

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        images, box = self.framed(pixels.permute(0, 3, 1, 2))
        inputs = Transform(self.model.preprocessing).normalise(images)
        if self.reasons:
            tokens, output = self.network.with_votes(inputs)
        else:
            tokens = self.network.tokens(inputs)
            output = self.network(tokens)
        outputs = {"probabilities": self.model.probabilities(output.logits)}
        if self.reasons:
            outputs |= self._explanation(output, tokens.patches.shape[1:3]) | {"box": box}
        if self.model.confidence:
            outputs["unfamiliar"] = self.model.confidence.unfamiliar(tokens.summary)
        return outputs

    def _explanation(self, output: Any, grid: torch.Size) -> dict[str, Tensor]:
        if isinstance(output, PlainOutput) and output.evidence:
            output = output.summed()
        if not isinstance(output, SummedOutput):
            raise InputError(
                f"A {self.model.spec.model} model has no votes. Export it with --no-reasons."
            )
        votes = torch.cat([*output.contributions.values()], 1)
        names = [name for stream in output.contributions for name in self.model.names.of(stream)]
        self.concepts = names or [f"unit {n + 1}" for n in range(votes.shape[1])]
        bias = output.bias.expand(votes.shape[0], -1)
        return {"votes": votes, "regions": _regions(output, grid), "bias": bias}

    def framed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Resize as `Transform.framed` does, and return the box of the photo that is kept."""
        wanted = self.model.preprocessing
        sides = torch.stack(
            [torch.ones_like(images[0, 0, 0]).sum(), torch.ones_like(images[0, 0, :, 0]).sum()]
        )
        box = torch.cat([0 * sides, sides]).expand(images.shape[0], 4)
        box = (inside_borders(images) if wanted.trim else box).double()
        starts, lengths = box[:, :2], box[:, 2:] - box[:, :2]
        if wanted.crop:
            short = int(wanted.size / wanted.crop)
            resized = (short * lengths / lengths.amin(1, keepdim=True)).floor()
        else:
            resized = torch.full_like(lengths, round(wanted.size / wanted.central))
        skipped = ((resized - wanted.size) / 2).round()
        steps = lengths / resized
        images = Transform(wanted).greyed(images).float()
        for axis in 0, 1:  # across, and then down
            own = (x[:, axis, None, None] for x in (starts, lengths, skipped, steps))
            weights = _filter(images.shape[-1], wanted.size, wanted.interpolation, *own)
            images = (weights[:, None] @ images.mT + 0.5).floor().clamp(0, 255)
        seen = torch.cat([starts + skipped * steps, starts + (skipped + wanted.size) * steps], 1)
        return images, seen.float()


def _filter(
    count: int, size: int, kind: str, start: Tensor, length: Tensor, skipped: Tensor, step: Tensor
) -> Tensor:
    """Return PyTorch's antialiased resizing of bytes as a matrix (batch, size, count).

    Its weights are rounded as there, since one level in a pixel can move a region's edge.
    """
    places = torch.arange(count, dtype=torch.float64) + 0.5 - start
    centres = (torch.arange(size, dtype=torch.float64)[:, None] + skipped + 0.5) * step
    gap = (places - centres).abs() / step.clamp(min=1)
    if kind == "bicubic":
        near = (1.5 * gap - 2.5) * gap * gap + 1
        far = ((2.5 - 0.5 * gap) * gap - 4) * gap + 2
        weights = near.where(gap < 1, far) * (gap < 2)
    else:
        weights = (1 - gap).clamp(min=0)
    weights = weights * ((places > 0) & (places < length))
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)
    largest = weights.amax((1, 2), keepdim=True).float()
    unit = 2 ** (15 - largest.log2() - 1e-5).floor().clamp(max=22)
    return ((weights * unit).round() / unit).float()


def _regions(output: Any, grid: torch.Size) -> Tensor:
    """Return where each concept is read or attended to. A global concept's is the whole photo."""
    if hasattr(output, "maps"):
        return output.maps
    maps = []
    for attention in output.attention.values():
        by_concept = attention.mean(1).mT  # (batch, concepts, tokens)
        if by_concept.shape[2] > 1:
            maps.append(by_concept.unflatten(2, grid))
        else:
            maps.append(torch.ones_like(by_concept)[..., None].expand(-1, -1, *grid))
    return torch.cat(maps, 1)
