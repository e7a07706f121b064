import json
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from html import unescape
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from loopledger.engine import CallFailed, Ledger, Loop, stop
from loopledger.engine.records import Records
from loopledger.tools import report
from loopledger.tools.cli import main

from .browsing import serving
from .sample_runs import Plain, rewrite, writing


def ask(url, path="/", method="GET", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, urlsplit(url).path.rstrip("/") + path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def listed(server, query=""):
    return re.findall(r'href="run\?id=([^"]+)"', ask(server.url, f"/?{query}")[1])


def test_only_this_machines_own_names_are_answered(server, ledger, polish):
    ledger.start(polish, id="private")
    assert server.server_address[0] == "127.0.0.1"
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:1"):
        assert "private" in ask(server.url, Host=host)[1]
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org:80", "localhost:80@example.org", ""):
        for path in ("/", "/run?id=private"):
            status, body = ask(server.url, path, Host=host)
            assert status == 403 and "private" not in body


def test_a_request_that_is_not_for_a_page_gets_its_status_and_cause(server, ledger, polish):
    ledger.start(polish, id="tagline")
    for method in ("POST", "PUT", "DELETE"):
        assert ask(server.url, "/run?id=tagline", method)[0] == 405
    assert ask(server.url, "/run?id=tagline", "HEAD") == (200, "")
    for path, status, cause in [
        ("/run?id=taglin", 404, "Did you mean"),
        ("/run?id=%00%ff", 404, "There is no run"),
        ("/run", 404, "There is no run"),
        ("/runs.db", 404, "no such page"),
        ("/?page=0", 400, "whole number"),
        ("/?stauts=failed", 400, "Did you mean &#39;status&#39;"),
        ("/?status=done", 400, "It is one of"),
        ("/?status=failed&status=paused", 400, "only once"),
        ("/?tag=acme", 400, "KEY=VALUE"),
        ("/?tag=a=%00%ff&end=%00&search=%00", 200, "No run matches"),
        ("/calls?outcome=bad", 400, "It is one of"),
        ("/calls?text=%00(&name=%ff", 200, "No call matches"),
        ("/calls?id=nobody", 404, "There is no run"),
        ("/iteration?id=tagline&n=x", 400, "whole number"),
        ("/iteration?id=tagline&n=9", 404, "has 1 iteration"),
        ("/iteration?id=tagline&part=2", 404, "no part 2"),
        ("/event?id=tagline&seq=99", 404, "has 2 events"),
        ("/diff?a=tagline&b=nobody", 404, "There is no run"),
    ]:
        reply = ask(server.url, path)
        assert reply[0] == status and cause in reply[1]


def test_the_list_is_newest_first_filtered_and_paged_and_survives_damage(server, ledger, polish, tamper, monkeypatch):
    assert "no runs yet" in ask(server.url)[1]
    ledger.run(polish, id="b-done")
    for id in ("c-edited", "d-headless", "a-paused"):
        ledger.run(polish, id=id, steps=1)
    tamper("UPDATE events SET hash = x'00' WHERE run_id = 'c-edited' AND seq = 5")
    tamper("DELETE FROM events WHERE run_id = 'd-headless' AND seq = 1")
    assert listed(server) == ["a-paused", "c-edited", "b-done", "d-headless"]
    assert ask(server.url)[1].count('class="pill damaged"') == 2
    assert (listed(server, "status=paused"), listed(server, "search=DONE")) == (["a-paused"], ["b-done"])
    monkeypatch.setattr("loopledger.tools.pages.listing._PAGE", 3)
    assert "page=2" in ask(server.url)[1] and listed(server, "page=2") == ["d-headless"]


def test_a_large_ledgers_totals_say_what_they_lack_until_all_is_counted(server, ledger, polish, monkeypatch):
    for id in "abc":
        ledger.run(polish, id=id)
    monkeypatch.setattr("loopledger.tools.pages.listing._PAGE", 1)
    with monkeypatch.context() as hurried:
        hurried.setattr("loopledger.tools.pages.listing._PATIENCE", -1)
        html = ask(server.url)[1]
    assert "At least 2 of 3 runs" in html and "the totals lack 3 runs" in html
    html = ask(server.url)[1]
    assert "<b>3 runs</b>" in html and html.count("$3.00") == 2 and "Still counting" not in html


def test_the_pages_of_a_damaged_run_go_as_far_as_the_damage(server, ledger, polish, tamper):
    ledger.run(polish, id="r")
    tamper("UPDATE events SET payload = replace(payload, '0.7', '1.7') WHERE seq = 9")
    status, html = ask(server.url, "/iteration?id=r&n=2")
    assert status == 200 and "damaged at event 9" in html and "line 2" in html and "1.7<" not in html
    assert ask(server.url, "/event?id=r&seq=6")[0] == 200 and ask(server.url, "/event?id=r&seq=9")[0] == 500
    assert "Not searched to its end" in ask(server.url, "/calls")[1]


def test_an_iteration_of_very_many_calls_comes_in_parts_and_the_file_says_what_it_leaves_out(server, ledger):
    loop = Loop("crowded", state=Plain, stop=[stop.max_iterations(1)])

    @loop.phase
    def look(state, ctx):
        for order in range(1100):
            with suppress(CallFailed):
                ctx.call(rewrite, order, order == 1050)

    ledger.run(loop, id="r")
    parts = [ask(server.url, f"/iteration?id=r&n=1&part={part}")[1] for part in (1, 2)]
    assert [html.count('class="call"') for html in parts] == [999, 101] and "part 2 of 2" in parts[1]
    html = report(ledger, "r")
    assert "799 more calls" in html and "--iteration 1 --full" in html and "<dd>1050</dd>" in html


def test_an_erased_run_leaves_the_pages(server, ledger, polish):
    ledger.run(polish, id="r", tags={"customer": "acme"})
    assert listed(server) == ["r"]
    ledger.erase(id="r", why="asked to")
    assert (
        listed(server) == [] and "acme" not in ask(server.url)[1] and "No call matches" in ask(server.url, "/calls")[1]
    )
    for path in ("/run?id=r", "/iteration?id=r&n=1", "/event?id=r&seq=1", "/calls?id=r", "/diff?a=r&b=r"):
        status, html = ask(server.url, path)
        assert status == 410 and "erased" in html


def test_a_page_is_not_drawn_again_until_its_run_moves(server, ledger, polish):
    ledger.start(polish, id="r")
    shown = {"X-Shown": re.search('data-mark="(.+?)"', ask(server.url, "/run?id=r")[1])[1]}
    assert ask(server.url, "/run?id=r", **shown) == (204, "")
    ledger.resume(polish, "r", steps=1)
    assert ask(server.url, "/run?id=r", **shown)[0] == 200


def test_a_long_run_is_read_whole_once_and_then_only_where_it_is_new(server, ledger, tamper, monkeypatch):
    def body(html):
        return re.sub(r'<p id="checked">.*?</p>|<br>read whole at.{13}', "", html).replace(" ", "")

    monkeypatch.setattr("loopledger.tools.pages.reading._LONG", 10)
    ledger.run(writing, {"fails_in": [2, 9], "best_in": 7}, id="r", steps=9)
    assert "read whole" not in ask(server.url, "/run?id=r")[1]
    ledger.resume(writing, "r")
    with monkeypatch.context() as patch:
        patch.delattr(Records, "verify")
        later = ask(server.url, "/run?id=r")[1]
    assert "last read whole" in later and body(later) == body(ask(server.url, "/run?id=r&verify=1")[1])
    tamper("UPDATE events SET payload = replace(payload, 'Draft 3', 'Draft 4')")
    for path in ("/run?id=r", "/run?id=r&verify=1"):
        status, html = ask(server.url, path)
        assert status == 200 and "✗ Damaged" in html


def test_the_ui_command_serves_until_interrupted_and_leaves_the_ledger_as_it_was(tmp_path, polish):
    with Ledger(tmp_path / "loopledger.db") as ledger:
        ledger.run(polish, id="r")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    words = [sys.executable, "-m", "loopledger.tools.cli", "ui", "--port=0", "--json", "--db=loopledger.db"]
    with subprocess.Popen(
        words,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as process:
        try:
            assert "patience_exhausted" in ask(json.loads(process.stdout.readline())["url"], "/run?id=r")[1]
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.fixture
def folder(tmp_path, monkeypatch, ledger, polish):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPLEDGER_DB", "runs.db")
    ledger.run(polish, id="r")


def test_the_report_command_writes_the_page_and_warns_of_damage(folder, ledger, tamper, capsys):
    assert main(["report", "r", "-o", "r.html"]) == 0
    assert Path("r.html").read_text(encoding="utf-8") == report(ledger, "r")
    tamper("DELETE FROM events WHERE seq = 4")
    assert main(["report", "r", "-o", "r.html", "--json"]) == 0
    shown = capsys.readouterr()
    assert json.loads(shown.out) == {"id": "r", "file": "r.html", "verified": False}
    assert "damaged at event 4" in shown.err and "damaged at event 4" in Path("r.html").read_text(encoding="utf-8")


def test_bad_input_to_either_command_is_named_and_harms_no_file(folder, ledger, server, capsys):
    Path("kept.html").write_text("kept")
    for words, cause in [
        (["report", "nobody", "-o", "kept.html"], "no run 'nobody'"),
        (["report", "r", "-o", "runs.db"], "would be lost"),
        (["report", "r", "-o", "missing/r.html"], "cannot write"),
        (["report", "r", "--json"], "-o FILE"),
        (["ui", "--db", "missing.db"], "no ledger at missing.db"),
        (["ui", "--port", str(server.server_address[1])], "Choose another with --port"),
    ]:
        assert main(words) == 2
        assert cause in capsys.readouterr().err
    assert Path("kept.html").read_text() == "kept" and ledger.verify("r").ok and not Path("missing.db").exists()


def test_a_report_reads_any_back_end_and_holds_no_password(where, polish):
    with Ledger(where) as ledger:
        ledger.run(polish, id="r")
    with Ledger(where, readonly=True) as ledger:
        html = report(ledger, "r")
    assert "All 18 events passed" in html and (urlsplit(where).password or "\0") not in html


def test_nothing_is_served_without_the_token_in_the_printed_address(server, ledger, polish):
    ledger.start(polish, id="private")
    root = f"http://{urlsplit(server.url).netloc}"
    for path in ("/", "/run?id=private", "/wrong/", "/wrong/run?id=private", "/%C3%A9/"):
        status, body = ask(root, path)
        assert status == 403 and "private" not in body and server.token not in body


def test_an_attempt_that_a_crash_cut_off_is_shown_as_paid_twice(server, ledger, polish):
    ledger.run(polish, id="a")
    ledger.fork("a", "b", at=2)  # in the middle of the first call, as after a crash
    ledger.resume(polish, "b")
    assert "$0.50 of it paid twice" in ask(server.url, "/run?id=b")[1]
    html = ask(server.url, "/event?id=b&seq=2")[1]
    assert "2 attempts · $0.75" in html and "It was cut off" in html and ">paid twice<" in html


def test_the_links_in_a_ledger_with_every_kind_of_event_all_lead_to_pages(tmp_path):
    copy = shutil.copy(Path(__file__).parents[2] / "compatibility/release_2/ledger.db", tmp_path)
    waiting, seen, opened = ["./"], {"./"}, Counter()
    with serving(copy) as server:
        while waiting:
            path = waiting.pop()
            opened[kind := path.partition("&")[0]] += 1
            if opened[kind] <= 2:
                status, html = ask(server.url, "/" + path.removeprefix("./"))
                links = {*map(unescape, re.findall('<a [^>]*href="([^"]+)"', html))}
                assert status == 200 and all(f'id="{link[1:]}"' in html for link in links if link[0] == "#"), path
                waiting += sorted(link for link in links - seen if link[0] != "#")
                seen |= links
    assert {kind.partition("?")[0] for kind in opened} == {"./", "run", "iteration", "event", "state", "calls", "diff"}
