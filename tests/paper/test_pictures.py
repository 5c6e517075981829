from dataclasses import replace

import pytest
import torch

from cctlib import Runner
from cctlib.errors import MissingDataError
from cctpaper.datasets import catalog
from cctpaper.galleries import lookup as pictures
from cctpaper.galleries.examples import Case


def test_the_same_images_are_found_in_a_copy_with_another_order(
    tmp_path, scratch_spec, monkeypatch
):
    record, cases = Runner(tmp_path).run(scratch_spec), [Case("", 2, 397, [3, 90])]
    ours = pictures.find(record, cases, [])
    assert ours.ids == {3: 1403, 90: 1490}
    (tmp_path / "ids.json").write_text(ours.manifest)

    images = torch.cat([ours.data.images[:1400], ours.data.images[1400:].flip(0)])
    monkeypatch.setitem(catalog.BUILT_IN, "digits", lambda: replace(ours.data, images=images))
    theirs = pictures.find(record, cases, [tmp_path / "absent.json", tmp_path / "ids.json"])
    assert theirs.ids == {3: 1793, 90: 1706}
    assert not theirs.manifest
    with pytest.raises(MissingDataError, match="cannot be found"):
        pictures.find(record, cases, [])
