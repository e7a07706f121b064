import json
import shutil
from pathlib import Path

import numpy
import pytest
from huggingface_hub import snapshot_download
from pydantic import BaseModel

from loopledger.adapters.embeddings import local
from loopledger.engine import BadInput, Ledger, Loop, stop
from loopledger.tools.cli import main

MODEL = "Xenova/all-MiniLM-L6-v2"


class Nothing(BaseModel):
    pass


def noting(embed):
    loop = Loop("notes", state=Nothing, stop=[stop.max_iterations(1)], embed=embed)

    @loop.phase
    def note(state, ctx):
        for text in ("My parcel never arrived", "I forgot my password", "word " * 1000):
            ctx.remember(text)

    return loop


@pytest.fixture(scope="module")
def embed():
    return local(MODEL, threads=1)


@pytest.fixture
def folder(embed, tmp_path):
    embed(["fetches it"])
    fetched = Path(snapshot_download(MODEL, allow_patterns="tokenizer.json", local_files_only=True))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.onnx").symlink_to(fetched / "onnx/model.onnx")
    shutil.copy(fetched / "tokenizer.json", tmp_path / "model")
    return tmp_path / "model"


def test_a_copy_in_a_folder_is_the_same_model_and_a_replay_needs_neither(embed, folder, tmp_path, capsys):
    def search(*options):
        assert main(["bank", "lost shipment", "--limit", "1", "--json", "--db", str(tmp_path / "db"), *options]) == 0
        out, err = capsys.readouterr()
        return [json.loads(line)["text"] for line in out.splitlines()], err

    with Ledger(tmp_path / "db") as ledger:
        run = ledger.run(noting(embed))
        assert ledger.replay(noting(local(tmp_path / "gone")), run.id).ok
    assert search("--embed", str(folder)) == (["My parcel never arrived"], "")
    assert "add --embed" in search()[1]
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    found, said = search("--embed", str(folder))
    assert found == [] and "words alone" in said


def test_vectors_have_length_1_and_do_not_depend_on_their_company(embed):
    alone, together = embed(["a cat"]), embed(["a cat", "", "a much longer text about something else"])
    assert together[0] == alone[0] and numpy.linalg.norm(together, axis=1) == pytest.approx([1] * 3)


def test_a_folder_with_no_usable_model_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"needs tokenizer\.json, and ONNX weights"):
        local(tmp_path)(["a"])
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(BadInput, match="cannot be loaded"):
        local(tmp_path)(["a"])
    with pytest.raises(BadInput, match="is no folder"):
        local(tmp_path / "missing")(["a"])
