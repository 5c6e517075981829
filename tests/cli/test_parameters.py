import pytest

from cctlib.cli import main
from cctlib.errors import InputError
from cctlib.files import project_dir
from cctpaper.parameters import Parameters


def parse(**values):
    return Parameters.parse(values, "these parameters")


def test_text_means_what_it_says():
    found = parse(lr="5e-5", fresh="false", seeds="[1,2]", epochs="3", train_sizes="None", out=7)
    assert (found.lr, found.fresh, found.seeds, found.epochs) == (5e-5, False, [1, 2], 3)
    assert (found.train_sizes, found.out.name) == (None, "7")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("profile", "lapto"),
        ("fresh", "maybe"),
        ("lr", "fast"),
        ("lr", "nan"),
        ("lr", 0),
        ("epochs", 2.5),
        ("epochs", True),
        ("seeds", "1,2"),
        ("seeds", 3),
        ("seeds", "[1,1]"),
        ("seeds", "[]"),
        ("train_sizes", "[-5]"),
    ],
)
def test_bad_values_are_named(name, value):
    with pytest.raises(InputError, match=name):
        parse(**{name: value})


def test_only_recipes_as_written_reach_the_projects_results():
    assert parse().root == parse(profile="paper", fresh=True).root == project_dir()
    assert parse(profile="smoke").root == project_dir() / "build" / "smoke"
    assert parse(seeds=[7]).root == project_dir() / "build" / "custom"
    with pytest.raises(InputError, match="smoke never writes"):
        parse(profile="smoke", out=str(project_dir() / "tests" / ".."))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "epoch", "3"], "Did you mean 'epochs'"),
        (["quickstart", "-p", "lr", "0.1"], "no parameter named 'lr'"),
        (["-p", "lr", "fast"], "valid number"),
        (["mnsit"], "no notebook 'mnsit'"),
        (["--update", "--profile", "smoke"], "--update"),
    ],
)
def test_the_command_refuses_before_it_runs_anything(capsys, arguments, message):
    assert main(["reproduce", *arguments]) == 2
    shown = capsys.readouterr()
    assert message in shown.err
    assert not shown.out
