"""cctlib works with the other two packages absent, and method.py works with cctlib absent."""

import os
import runpy
import shutil
import subprocess
import sys
import textwrap

import torch
import torch.nn.functional as F

from cctlib.cli import main
from cctlib.files import PACKAGE

ALONE = """
import sys
sys.modules.update(cctapp=None, cctpaper=None)  # so that importing either fails
import torch
import cctlib

head = cctlib.ConceptHead(8, 2, 3).eval()
summary = torch.randn(20, 8)
labels = head(summary).logits.argmax(1)
print(cctlib.audit_head(head, summary, labels).metrics["accuracy"])
digit = torch.zeros(1, 28, 28, dtype=torch.uint8)
digit[:, 4:24, 13:16] = 255
for name in ("mnist-ct", "mnist-cct-sa"):
    model = cctlib.load(name)
    print(model.names.classes[model([digit]).logits.argmax()])
    shown = model.explain(digit)
    print(shown.global_concepts[0].name, len(shown.figure().axes))
"""


def test_the_head_the_audit_and_shipped_models_need_neither_other_package():
    done = subprocess.run([sys.executable, "-c", ALONE], capture_output=True, text=True)
    assert done.stdout.split() == ["100.0", "odd", "1", "5", "odd", "1", "5"], done.stderr


def test_the_method_can_be_copied_and_the_example_in_its_docstring_trains():
    file = PACKAGE / "method.py"
    source = file.read_text("utf-8")
    assert "import cctlib" not in source and "from cctlib" not in source
    assert len(source.splitlines()) <= 350
    names = runpy.run_path(file)
    example = names["__doc__"].split("cheapest order.\n")[1].split("\nThe equations")[0]
    names["tokens"] = torch.randn(4, 1, 384)
    names["labels"] = torch.arange(4)
    names["concept_labels"] = F.one_hot(torch.arange(4), 100).float()[:, None]
    exec(textwrap.dedent(example), names)
    names["loss"].backward()
    assert (
        names["explanation"] > 0.9
    )  # the attention starts near uniform, and the target is one-hot
    assert names["slot_attention"].position.grad.abs().sum() > 0


FOURTH = """
class ZeroStart(ConceptSlots):
    def starting_slots(self, batch):
        return torch.zeros_like(self.position)


SLOT_VARIANTS["zero"] = ZeroStart
"""


def test_a_variant_that_is_added_to_method_py_alone_trains_from_the_command(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "cctlib", ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "cctlib/method.py").open("a") as file:
        file.write(FOURTH)
    words = [
        "-m",
        "cctlib",
        "run",
        "mnist",
        "--profile",
        "smoke",
        "--models",
        "cct-zero",
        "--seeds",
        "0",
        "--out",
        "out",
    ]
    environment = os.environ | {"CCT_HOME": str(PACKAGE.parent)}
    done = subprocess.run(
        [sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("out/results/runs/digits-cct-zero-smoke-s0-*.json"))) == 1


def test_the_command_says_when_it_only_reads_a_record(tmp_path, capsys):
    words = ["run", "mnist", "--profile", "smoke", "--models", "linear", "--seeds", "7"]
    said = []
    for more in [], [], ["--fresh"]:
        assert main([*words, "--out", str(tmp_path), *more]) == 0
        said.append("from its record" in "".join(capsys.readouterr()))
    assert said == [False, True, False]
