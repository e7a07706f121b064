import json
import shutil

from loopledger.engine import stop


def test_the_proposer_gets_the_lessons_of_its_repository_or_its_named_bank(ledger, repo, new_repo, tmp_path):
    def lessons(of, *steps, **options):
        loop = of.loop('cp "$LOOPLEDGER_LESSONS" "$SCRATCH/told"', *steps)
        run = ledger.run(loop, {}, stop=[stop.max_iterations(9)], steps=3 + 4 * len(steps) + 1, **options)
        assert ledger.replay(loop, run.id).ok
        told = map(json.loads, (tmp_path / "told").read_text().splitlines())
        return [(each["run"], each["summary"], each["outcome"], each["score"]) for each in told]

    assert lessons(repo, "echo 20 >value; echo Double", "echo 5 >value; echo Halve", id="first") == []
    repo.commit({"later": ""})
    assert lessons(repo) == [("first", "Halve", "rejected", 5), ("first", "Double", "kept", 20)]
    copy = new_repo("copy")
    shutil.copytree(repo.path, copy.path, dirs_exist_ok=True)
    assert lessons(copy) == lessons(copy, bank="default") == []
    assert lessons(copy, "echo 30 >value; echo Triple", id="shared", bank="team") == []
    assert lessons(repo, bank="team") == [("shared", "Triple", "kept", 30)]
    shutil.rmtree(repo.path)
    assert lessons(new_repo("my project").commit({"value": "1\n"})) == []
