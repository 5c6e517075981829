"""Sealed votes, sparse attention, relations between the streams, and the losses that serve them."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cctlib import ConceptHead, concept_loss
from cctlib.errors import InputError
from cctpaper.benchmarks import printed


def head_and_tokens(*concepts, **options):
    torch.manual_seed(0)
    head = ConceptHead(8, 3, *concepts, dropout=0, **options).double().eval()
    with torch.no_grad():
        for weight in head.parameters():
            weight.add_(0.3 * torch.randn_like(weight))
    tokens = torch.randn(6, 5, 8, dtype=torch.float64)
    return head, tokens[:, 0], tokens[:, 1:]


@pytest.mark.parametrize("options", [{}, {"heads": 3, "relations": True}, {"top_k": 2}])
def test_a_sealed_classifier_sees_the_attention_shown_and_nothing_else(options):
    head, summary, patches = head_and_tokens(4, 5, sealed=True, **options)
    out = head(summary, patches)
    tables = {name: head.stream(name).votes[0] for name in out.streams}
    by_hand = sum(shown.mean((1, 2)) @ tables[name] for name, shown in out.attention.items())
    assert_close(out.logits, by_hand + out.bias)
    assert_close(out.logits, sum(part.sum(1) for part in out.contributions.values()) + out.bias)
    assert not torch.allclose(*out.streams["global"].concepts[:2])  # the slots do read the image


def test_the_sealed_stream_is_its_printed_form_and_its_slots_learn():
    head, _, patches = head_and_tokens(0, 5, sealed=True, slots="boqsa")
    stream = head.stream("spatial")
    logits, attention, _ = printed.forward(stream, patches)
    out = head(patches[:, 0], patches).streams["spatial"]
    assert_close((out.logits, out.attention), (logits, attention))
    out.logits[:, 0].sum().backward()
    assert stream.source.gru.weight_ih.grad.abs().sum() > 0


def test_only_image_independent_votes_make_a_table():
    assert head_and_tokens(4)[0].stream("global").votes is None
    head, summary, _ = head_and_tokens(4, slots=None)
    assert_close(head.stream("global").votes, head(summary).streams["global"].beta[3])


def test_top_k_keeps_the_strongest_in_their_proportions():
    dense, sparse = (head_and_tokens(6, slots="boqsa", sealed=True, top_k=k) for k in (None, 2))
    whole, kept = (head(summary).concept_scores for head, summary, _ in (dense, sparse))
    values, places = whole.topk(2)
    assert_close(kept.gather(1, places), values / values.sum(1, keepdim=True))
    assert ((kept > 0).sum(1) == 2).all()
    assert_close(sparse[0].train()(sparse[1]).concept_scores, whole)  # what the loss is to see


@pytest.mark.parametrize("relations", [False, True])
def test_relations_alone_let_each_stream_hear_the_other(relations):
    head, summary, patches = head_and_tokens(4, 5, relations=relations)
    base = head(summary, patches).attention
    other_patches = head(summary, patches.roll(1, 0)).attention["global"]
    other_summary = head(summary.roll(1, 0), patches).attention["spatial"]
    assert torch.equal(other_patches, base["global"]) != relations
    assert torch.equal(other_summary, base["spatial"]) != relations


def test_relations_start_as_the_papers_model():
    logits, tokens = [], torch.randn(3, 5, 8)
    for relations in (False, True):
        torch.manual_seed(0)
        head = ConceptHead(8, 3, 4, 5, relations=relations).eval()
        logits.append(head(tokens[:, 0], tokens).logits)
    assert_close(*logits)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relations": True}, "slots in both streams"),
        ({"relations": True, "spatial_concepts": 2, "spatial_slots": None}, "slots in both"),
        ({"top_k": 0}, "top_k"),
        ({"sealed": True, "vote_scale": 0}, "vote_scale"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        ConceptHead(8, 3, 4, **options)


def test_feature_dropout_acts_in_training_alone():
    head, summary, _ = head_and_tokens(4, slots=None, feature_dropout=0.5)
    assert_close(head(summary).logits, head_and_tokens(4, slots=None)[0](summary).logits)
    assert not torch.allclose(head(summary).logits, head.train()(summary).logits)


def test_given_and_concise_add_the_cross_entropy_of_other_attention():
    head, summary, _ = head_and_tokens(4, sealed=True)
    out, labels, table = head(summary), torch.arange(6) % 3, head.stream("global").votes[0]
    truth = torch.eye(4)[torch.arange(6) % 4].double()
    truth[5] = torch.nan

    def added(**weights):
        losses = (concept_loss(out, labels, {"global": truth}, **w).total for w in (weights, {}))
        return next(losses) - next(losses)

    given = F.cross_entropy(truth[:5] @ table + out.bias, labels[:5], reduction="sum") / 6
    assert_close(added(given=2), 2 * given)
    top = table[out.concept_scores.argmax(1)] + out.bias
    assert_close(added(concise=1), F.cross_entropy(top, labels))


def test_the_interchange_loss_asks_for_the_class_of_the_attentions_image():
    head, summary, patches = head_and_tokens(4, 5)
    out, labels = head(summary, patches), torch.arange(6) % 3
    before = torch.tensor([5, 0, 1, 2, 3, 4])
    swapped = out
    for name, attention in out.attention.items():
        swapped = swapped.with_attention(attention[before], name)
    added = concept_loss(out, labels, interchange=2).total - concept_loss(out, labels).total
    assert_close(added, 2 * F.cross_entropy(swapped.logits, labels[before]))
