import logging
import time

import pytest

from symscm.runtime import progress


def slow_work():
    with progress.waiting("Thinking"), progress.Progress("Counting") as bar:
        time.sleep(0.6)
        bar.show(0.5)


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_progress_shows_unless_the_logger_is_silenced(monkeypatch, capsys, caplog, level):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    with caplog.at_level(level, "symscm"):
        slow_work()
    printed = capsys.readouterr()
    assert not printed.out
    assert [word in printed.err for word in ("Thinking...", "Counting")] == [
        level == logging.INFO
    ] * 2
