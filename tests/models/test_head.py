import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import cctlib
from cctlib import ConceptHead
from cctlib.errors import InputError
from cctlib.models.classifier import LinearHead
from cctpaper.benchmarks import printed

SOURCES = st.sampled_from([None, "sa", "isa", "boqsa"])
SEEDS = st.integers(0, 2**16)


def shaken(module):
    """Move every weight off its initial value, so that zeros and ones hide nothing."""
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return module.double()


@st.composite
def heads(draw):
    """A random head in evaluation, and a batch for it."""
    torch.manual_seed(draw(SEEDS))
    dim, batch, length = (draw(st.integers(*span)) for span in [(2, 12), (1, 4), (1, 9)])
    head = ConceptHead(
        dim,
        draw(st.integers(2, 5)),
        *draw(st.sampled_from([(4, 0), (0, 3), (1, 5), (6, 2)])),
        slots=draw(SOURCES),
        spatial_slots=draw(SOURCES | st.just("same")),
        width=draw(st.none() | st.integers(2, 10)),
        heads=draw(st.integers(1, 5)),
        steps=draw(st.none() | st.integers(1, 3)),
        slots_read=draw(st.sampled_from(["summary", "patches"])),
        global_tokens=draw(st.sampled_from(["summary", "patches"])),
    )
    tokens = torch.randn(batch, 1 + length, dim, dtype=torch.float64)
    return shaken(head).eval(), tokens[:, 0], tokens[:, 1:]


@given(heads())
def test_contributions_sum_to_the_logits(case):
    head, summary, patches = case
    out = head(summary, patches)
    assert_close(out.bias + sum(part.sum(1) for part in out.contributions.values()), out.logits)
    for attention in out.attention.values():
        assert_close(attention.sum(-1), torch.ones(attention.shape[:-1], dtype=torch.float64))


@given(heads(), st.floats(0, 0.9), st.data())
def test_proposition_1(case, factor, data):
    """Lowering one gamma cannot raise the probability of the class that its beta favours most.

    The new logits come from the printed equations, so this also checks what `beta` reports.
    """
    head, summary, patches = case
    out = head(summary, patches)
    name = data.draw(st.sampled_from(sorted(out.streams)))
    stream, seen = head.streams[name], out.streams[name]
    h, c = (data.draw(st.integers(0, size - 1)) for size in seen.gamma.shape[1:])
    lowered = seen.attention.clone()
    lowered[:, h, :, c] *= factor
    values = stream.value(seen.concepts).unflatten(-1, (stream.heads, -1)).transpose(1, 2)
    own = stream.out((lowered @ values).transpose(1, 2).flatten(2)).mean(1)

    favoured = seen.beta[:, h, c].argmax(1, keepdim=True)
    before = out.logits.softmax(1).gather(1, favoured)
    after = (out.logits - seen.logits + own).softmax(1).gather(1, favoured)
    assert (after < before).all()


@given(heads())
def test_an_answer_depends_on_neither_the_call_nor_the_batch(case):
    head, summary, patches = case
    together = head(summary, patches)
    assert torch.equal(together.logits, head(summary, patches).logits)
    for i in range(len(summary)):
        alone = head(summary[i : i + 1], patches[i : i + 1])
        assert_close(alone.logits[0], together.logits[i])
        for name, attention in alone.attention.items():
            assert_close(attention[0], together.attention[name][i])


@pytest.mark.parametrize("slots", [None, "sa", "isa", "boqsa"])
@pytest.mark.parametrize(
    ("dim", "width", "concepts", "length", "read"),  # between them, every order of the algebra
    [(8, 8, 3, 1, 1), (12, 4, 9, 1, 1), (8, 8, 2, 7, 7), (24, 4, 9, 5, 5), (6, 10, 4, 1, 6)],
)
@pytest.mark.parametrize("steps", [1, 3])
def test_the_method_equals_its_printed_form(slots, dim, width, concepts, length, read, steps):
    torch.manual_seed(0)
    head = ConceptHead(dim, 3, concepts, slots=slots, width=width, steps=steps)
    stream = shaken(head).eval().stream("global")
    tokens, context = (torch.randn(4, n, dim).double().requires_grad_() for n in (length, read))
    if slots == "sa":  # as in training, each image has its own
        stream.source.fixed_noise = torch.randn(4, concepts, width).double()
    out = stream.output(tokens, *stream.source(context))
    found = []
    for logits, attention in [
        (out.logits, out.attention),
        printed.forward(stream, tokens, context)[:2],
    ]:
        loss = logits.square().sum() + attention.square().sum()
        inputs = [tokens, context, *stream.parameters()]
        found.append(
            [logits, attention, *torch.autograd.grad(loss, inputs, materialize_grads=True)]
        )
    assert_close(*found, atol=1e-6, rtol=1e-6)
    if slots:  # with one token the printed weight is A / (A + 1e-8), and ours is 1
        expected = printed.concept_slots(stream.source, context)[1]
        assert_close(out.slot_attention, expected, atol=1e-4 if read == 1 else 1e-9, rtol=0)


def test_slots_compete_only_when_they_read_patches():
    summary, patches = torch.randn(2, 8), torch.randn(2, 3, 3, 8)
    for reads, length in (("summary", 1), ("patches", 9)):
        head = ConceptHead(8, 2, 5, slots="boqsa", slots_read=reads)
        out = head(summary, patches)
        out.logits.sum().backward()
        assert out.attention["global"].shape == (2, 2, 1, 5)
        assert out.slot_attention["global"].shape == (2, 5, length)
        assert (head.streams["global"].source.key.weight.grad is not None) == (length > 1)


def test_each_stream_has_its_own_source():
    head = ConceptHead(8, 2, 3, 4, slots="isa", spatial_slots=None)
    out = head(torch.randn(1, 8), torch.randn(1, 6, 8))
    assert out.slot_attention["global"] is not None
    assert out.slot_attention["spatial"] is None


def test_the_spatial_position_matrix_can_be_left_out():
    head = ConceptHead(8, 2, 3, 4, spatial_position=False)
    head(torch.randn(1, 8), torch.randn(1, 6, 8)).logits.sum().backward()
    assert head.streams["global"].source.position.grad is not None
    assert head.streams["spatial"].source.position.grad is None


def test_sa_draws_fresh_noise_in_training_and_saves_its_fixed_noise():
    head, twin = (ConceptHead(8, 2, 3, dropout=0) for _ in range(2))
    summary = torch.randn(2, 8)
    assert not torch.equal(head(summary).logits, head(summary).logits)
    twin.load_state_dict(head.state_dict())
    assert torch.equal(head.eval()(summary).logits, twin.eval()(summary).logits)


def test_attention_is_reported_before_dropout():
    head, summary = ConceptHead(8, 4, 5, slots=None, dropout=0.5), torch.randn(16, 8)
    training, evaluation = head(summary), head.eval()(summary)
    assert torch.equal(training.attention["global"], evaluation.attention["global"])
    assert not torch.equal(training.logits, evaluation.logits)


def test_the_head_trains_on_any_backbone():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 16), ConceptHead(16, 2, 4, slots="boqsa"))
    inputs, labels = torch.eye(4), torch.tensor([0, 1, 0, 1])
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        cctlib.concept_loss(network(inputs), labels, {"global": inputs}).total.backward()
        optimiser.step()
    out = network.eval()(inputs)
    assert torch.equal(out.logits.argmax(1), labels)
    assert out.concept_scores.argmax(1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"global_concepts": 0}, "needs concepts"),
        ({"slots": "bo-qsa"}, "slots must be one of"),
        ({"heads": 0}, "heads must be"),
        ({"steps": 0}, "steps must be"),
        ({"width": 2.5}, "width must be"),
        ({"slots_read": "cls"}, "slots_read must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        ConceptHead(**{"dim": 8, "classes": 2, "global_concepts": 3} | options)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 8)], "reads patches"),
        ([(2, 7), (2, 4, 7)], "summary must be"),
        ([(2, 8), (2, 8, 3, 3)], "channels last"),
        ([(2, 8), (1, 4, 8)], "patches must be"),
    ],
)
def test_bad_inputs_are_named(shapes, message):
    with pytest.raises(InputError, match=message):
        ConceptHead(8, 2, 3, 3)(*map(torch.randn, shapes))


def test_the_linear_head_can_read_the_mean_patch():
    plain, on_patches = LinearHead(4, 3), LinearHead(4, 3, mean_patch=True)
    on_patches.load_state_dict(plain.state_dict())
    summary, patches = torch.randn(2, 4), torch.randn(2, 3, 3, 4)
    torch.testing.assert_close(
        on_patches(summary, patches).logits, plain(patches.mean((1, 2))).logits
    )
