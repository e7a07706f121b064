"""Follows `docs/evaluate.md` on the public questions, and counts the calls that each command really makes."""

import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from loopledger.tools.cli import main

GUIDE = (Path(__file__).parents[1] / "docs" / "evaluate.md").read_text()


def test_the_guide_pays_only_for_what_is_new(public_data, tmp_path, monkeypatch, capsys):
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    for name in ("LOOPLEDGER_DB", "COLUMNS", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for name in ("train.csv", "test.csv"):
        Path(name).symlink_to(public_data / "banking77" / name)
    Path("made.log").touch()
    made, seen, printed = {}, 0, ""
    for language, block in re.findall(r"^```(python|shell|text)\n(.*?)^```", GUIDE, re.M | re.S):
        if language == "python":
            Path(block.split()[1]).write_text(block)
        elif language == "text":
            assert [line for line in block.splitlines() if line not in printed and line != "…"] == []
        for line in block.splitlines() if language == "shell" else ():
            program, *words = shlex.split(line)
            if program == "loopledger" and words[0] not in ("run", "resume", "replay"):  # these import the loop
                assert main(words) == 0
                printed += capsys.readouterr().out
            else:
                subprocess.run([program, *words], check=True, capture_output=True)
            calls = Path("made.log").read_text().split()
            if calls[seen:]:
                made[words[words.index("--id") + 1] if "--id" in words else words[1]] = Counter(calls[seen:])
            seen = len(calls)
    assert made == {
        "first": {"answer": 500, "judge": 495},
        "mended": {"answer": 5, "judge": 5},
        "regraded": {"judge": 500},
        "supposed": {"judge": 1},
        "larger": {"answer": 50, "judge": 50},
    }
    assert main(["calls", "--by", "day"]) == 0
    assert "1,606 attempts, 5 failures. Spent $7.652." in capsys.readouterr().out  # 555 answers and 1,051 grades
