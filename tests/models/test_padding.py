"""A padded batch gives each sequence what it would get alone."""

import pytest
import torch

import cctlib
from cctlib.errors import InputError

LENGTHS = [5, 2, 1]
OPTIONS = [
    {"slots": None},
    {"slots": "sa"},
    {"slots": "isa", "slots_read": "patches"},
    {"slots": "boqsa", "global_tokens": "patches", "relations": True},
    {"slots": "boqsa", "sealed": True, "top_k": 2},
]


def padded(filling=torch.nan):
    torch.manual_seed(0)
    mask = torch.arange(5) < torch.tensor(LENGTHS)[:, None]
    tokens = torch.randn(3, 5, 8, dtype=torch.float64).where(mask[..., None], filling)
    return torch.randn(3, 8, dtype=torch.float64), tokens, mask


def head_with(**options):
    head = cctlib.ConceptHead(8, 4, 3, 6, **options).double().eval()
    for weight in head.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return head


@pytest.mark.parametrize("options", OPTIONS)
def test_padding_counts_for_nothing(options):
    summary, tokens, mask = padded()
    head = head_with(**options)
    both = head(summary, tokens, mask.long())
    for row, length in enumerate(LENGTHS):
        alone = head(summary[[row]], tokens[[row], :length])
        for ask in (
            lambda out: out.logits,
            lambda out: out.contributions["spatial"],
            lambda out: out.intervene(1, to=0.7, stream="spatial").logits,
        ):
            torch.testing.assert_close(ask(both)[row], ask(alone)[0], atol=1e-6, rtol=1e-6)
    assert not both.attention["spatial"].transpose(1, 2)[~mask].any()


def test_without_a_mask_padding_changes_the_answer():
    summary, tokens, mask = padded(0)
    head = head_with()
    assert not torch.allclose(head(summary, tokens).logits, head(summary, tokens, mask).logits)


def test_the_loss_and_its_gradient_ignore_padding():
    summary, tokens, _ = padded(0)
    head, labels = head_with(global_tokens="patches"), torch.tensor([0, 1, 2])
    marks = torch.eye(6)[torch.randint(6, (3, 5))].double()
    weights = {"sparsity": 0.5, "location": 1, "consistency": 1, "distinctness": 1, "balance": 1}
    found = []
    for length, mask in {2: None, 5: (torch.arange(5) < 2).expand(3, 5)}.items():
        out = head(summary, tokens[:, :length], mask)
        loss = cctlib.concept_loss(out, labels, {"spatial": marks[:, :length]}, **weights)
        found.append([*loss, *torch.autograd.grad(loss.total, head.stream("spatial").key.weight)])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda h, s, t, m: h(None, t), "mean of the tokens"),
        (lambda h, s, t, m: h(s.numpy(), t), "torch tensor"),
        (lambda h, s, t, m: h(s, t.long()), "as floats"),
        (lambda h, s, t, m: h(s, t, m[:, :4]), r"must be \(3, 5\)"),
        (lambda h, s, t, m: h(s, t, ~m), "Invert"),
        (lambda h, s, t, m: h(s, t, m.double().log()), "additive"),
        (lambda h, s, t, m: cctlib.concept_loss(h(s, t).logits, m), "what the head returned"),
        (lambda h, s, t, m: cctlib.audit_head(torch.nn.Linear(8, 4), s, [0, 1, 2]), "needs a head"),
        (lambda h, s, t, m: cctlib.audit_head("cub", s, [0, 1, 2]), "cctlib.audit"),
        (lambda h, s, t, m: cctlib.audit_head(h, None, [0, 1, 2], t), "Give a summary"),
        (lambda h, s, t, m: cctlib.audit(h), "audit_head"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(head_with(), *padded(0))


def test_the_audit_takes_the_mask():
    summary, tokens, mask = padded()
    head = head_with().float()
    arguments = summary.float(), tokens.float(), mask
    labels = head(*arguments).logits.argmax(1)
    report = cctlib.audit_head(head, arguments[0], labels, arguments[1], mask=mask)
    assert report.metrics["accuracy"] == report.curves["top_k"][9] == 100
