import pytest

from symscm.presentation.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, code=0):
        assert main(line.split()) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return command
