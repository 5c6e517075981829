import pandas as pd
import pytest

import cctlib
from cctlib.errors import InputError
from cctlib.files import project_dir
from cctlib.runs import frame
from cctpaper.lab import Lab


def test_a_row_a_run_with_numbers_as_numbers():
    runs = cctlib.results()
    assert sorted(runs.index) == sorted(f.stem for f in project_dir().glob("results/runs/*.json"))
    assert [*runs.columns[:5]] == ["dataset", "model", "profile", "setting", "seed"]
    for name in ("seed", "lr", "explanation", "width", "accuracy", "pointing", "top_1_accuracy"):
        assert pd.api.types.is_numeric_dtype(runs[name])
    record = cctlib.Runner(project_dir()).find(cctlib.recipe("cub").spec("cct-sa", seed=2))
    row = runs.loc[record.spec.key]
    assert (row.dataset, row.setting, row.seed, row.lr) == ("cub", "", 2, 2.5e-3)
    assert row[[*record.metrics]].to_dict() == record.metrics


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_column_is_added_without_a_warning():
    runs = cctlib.results()
    assert "wrong" in runs.assign(wrong=100 - runs.accuracy)


def test_no_two_fields_share_a_column():
    assert len(set(frame.COLUMNS.values())) == len(frame.COLUMNS)


def test_runs_of_one_setting_differ_in_the_seed_alone():
    groups = cctlib.results().groupby(["dataset", "model", "profile", "setting"])
    assert (groups.seed.nunique() == groups.size()).all()
    assert groups[[*frame.COLUMNS.values()]].nunique(dropna=False).max().max() == 1


def test_epochs_and_curves_are_long_frames(record):
    run = record({})
    lab = Lab()
    runs = lab.frame_of([run])
    assert lab.history(runs)[[*run.history[0]]].to_dict("records") == run.history
    points = lab.curves(runs).query("curve == 'top_k'")
    assert dict(zip(points["count"], points.value, strict=True)) == run.curves["top_k"]
    assert cctlib.results([]).empty


def test_a_folder_with_no_results(tmp_path):
    with pytest.raises(InputError, match="has no results/"):
        cctlib.results(tmp_path)
