import pandas as pd
import pytest

from cctlib.errors import InputError
from cctlib.files import PACKAGE
from cctlib.runs.recipes import names, recipe, setting_of
from cctlib.spec import HeadSpec, Spec


def differences(spec, base):
    ours, theirs = (pd.json_normalize(x.model_dump(exclude={"seed"})).iloc[0] for x in (spec, base))
    return {
        name: ours.get(name)
        for name in {*ours.index, *theirs.index}
        if ours.get(name) != theirs.get(name)
    }


@pytest.mark.parametrize("name", names())
def test_every_run_of_a_recipe_is_valid_and_named_by_its_setting(name):
    for profile, plan in recipe(name).profiles.items():
        for setting in ("", *plan.settings):
            specs = recipe(name).specs(profile, setting)
            assert len({spec.key for spec in specs}) == len(specs)
            own = plan.settings[setting] if setting else None
            departs = own and (own.spec or any((own.models or {}).values()))
            for spec in specs:  # two settings may make the very same run, and share a name for it
                named = setting_of(spec)
                assert departs or not named
                assert recipe(name).spec(spec.model, profile, spec.seed, named) == spec
        assert {setting_of(spec) for spec in recipe(name).rivals(profile)} <= {""}
        assert all(recipe(name).sweep(sweep, profile) for sweep in plan.sweeps)
        assert all(trial.evaluate == "validation" for trial in recipe(name).trials(profile))
        assert len({len(trials) for trials in plan.tuning.trials.values()}) <= 1


def test_a_new_option_leaves_old_keys_alone(scratch_spec):
    class LaterHead(HeadSpec):
        novelty: bool = False

    class LaterSpec(Spec):
        head: LaterHead = LaterHead()

    assert LaterSpec(**scratch_spec.model_dump()).key == scratch_spec.key
    assert scratch_spec.update({"head": {"heads": 2}}).key == scratch_spec.key
    assert scratch_spec.update({"head": {"heads": 4}}).key != scratch_spec.key


def test_a_weights_file_is_keyed_by_its_content(scratch_spec, tmp_path):
    spec, keys = scratch_spec.update({"backbone": {"weights": str(tmp_path / "w.pt")}}), set()
    for content in ("first", "second"):
        (tmp_path / "w.pt").write_text(content)
        keys.add(spec.key)
    assert len(keys) == 2


def test_all_faults_in_a_spec_are_reported_at_once(scratch_spec):
    with pytest.raises(InputError, match=r"(?s)head.hedas: no such name.*train.lr: .*greater"):
        scratch_spec.update({"head": {"hedas": 2}, "train": {"lr": -1}})


@pytest.mark.parametrize(
    "ask",
    [
        lambda: recipe("cifar"),
        lambda: recipe("mnist").spec("cct"),
        lambda: recipe("mnist").specs("gpu"),
        lambda: recipe("mnist").specs(setting="many-images"),
    ],
)
def test_unknown_names_list_the_choices(ask):
    with pytest.raises(InputError, match="Choose from"):
        ask()


def test_a_sweep_has_every_combination_and_departs_from_its_setting_alone():
    cub = recipe("cub")
    base, specs = cub.spec("cct-boqsa", setting="ablation"), cub.sweep("rate")
    assert len({(spec.train.lr, spec.train.explanation) for spec in specs}) == 15
    assert {name for spec in specs for name in differences(spec, base)} == {
        "train.lr",
        "train.explanation",
    }
    with pytest.raises(InputError, match="lambda"):
        cub.sweep("lamda")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "train: {epochs: 16,",
            "train: {lr: 1, epochs: 16,",
            "'lr' twice, on line 11 and on line 11",
        ),
        ("  paper: *small", "  paper: *small\n  smoke: *small", "'smoke' twice"),
    ],
)
def test_a_key_given_twice_is_refused(tmp_path, old, new, message):
    text = (PACKAGE.parent / "notebooks/cctpaper/recipes" / "digits.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(text)
    assert recipe(tmp_path / "mine.yaml") == recipe("digits")
    (tmp_path / "mine.yaml").write_text(text.replace(old, new))
    with pytest.raises(InputError, match=message):
        recipe(str(tmp_path / "mine.yaml"))


def test_the_short_setting_is_the_papers_but_for_its_schedule():
    cifar = recipe("cifar100")
    for model in ("linear", "ct", "cct-sa"):
        changed = differences(cifar.spec(model, setting="short-224"), cifar.spec(model, "paper"))
        assert changed.keys() == {"profile", "train.epochs", "train.warmup", "train.lr"}
    control, plain = (cifar.spec("linear", setting=name) for name in ("short-12-heads", "short"))
    assert differences(control, plain) == {"backbone.options.num_heads": 12}


def test_a_setting_cannot_extend_itself(tmp_path):
    text = (PACKAGE.parent / "notebooks/cctpaper/recipes" / "cifar100.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(text.replace("extends: paper", "extends: short-224"))
    with pytest.raises(InputError, match="cannot extend"):
        recipe(tmp_path / "mine.yaml").specs(setting="short")
