import json
import sys

from cctlib import progress


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(monkeypatch, capsys):
    for terminal in (True, False):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=terminal: answer)
        with progress.bar("training", 4, "step", initial=3) as shown:
            shown.refresh()
        out, err = capsys.readouterr()
        assert "3/4" in (err if terminal else out)
        assert ("\r" in out + err) == terminal


def test_progress_stays_out_of_notebooks_that_reproduce_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(progress.LOG_VARIABLE, str(tmp_path / "log"))
    progress.say("two\nlines", "trained")
    assert json.loads((tmp_path / "log").read_text()) == ["trained", "two\nlines"]
    assert capsys.readouterr() == ("", "")
