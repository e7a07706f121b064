import pytest

from loopledger.engine import LedgerError
from loopledger.loops.spearpoint import read_tasks

TASKS = [{"text": "a, b; c", "label": "é"}, {"text": "two\nlines", "label": ""}, {"text": "007", "label": "1,5"}]
PLAIN = 'text,label\n"a, b; c",é\n"two\nlines",\n007,"1,5"\n'
SEMICOLONS = 'text;label\n"a, b; c";é\n"two\nlines";\n007;1,5\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="tasks.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tasks(tmp_path / name)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n").replace("two\r", "two"),
        SEMICOLONS,
        f"```csv\n{PLAIN}```\n",
        "sep=;\n" + SEMICOLONS,
        "My tasks;\n;\n" + SEMICOLONS + ";\n\n",
        "My tasks, March\n" + SEMICOLONS,
        "My tasks\n" + PLAIN.replace("é\n", "é\n,\n"),
        "Exported,2026\n\n" + PLAIN,
        'text\tlabel\na, b; c\té\n"two\nlines"\t\n007\t1,5',
        ',text,label,\n0,"a, b; c",é,\n1,"two\nlines",,\n2,007,"1,5",\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == TASKS


def test_a_column_that_is_mostly_empty_does_not_make_the_title_a_header(read):
    assert read("Tasks,\nq,note\na,\nb,\nc,x\n") == [
        {"q": q, "note": n} for q, n in zip("abc", ["", "", "x"], strict=True)
    ]


@pytest.mark.parametrize("title", ["", "My tasks\n\n"])
def test_one_column_is_not_split_at_punctuation(read, title):
    assert read(title + 'prompt\n"a, b"\nc; d\ne; f\n') == [{"prompt": text} for text in ("a, b", "c; d", "e; f")]


def test_json_lines_keep_their_types(read):
    assert read('\ufeff{"n": 1}\r\n\r\n"a\u2028b"\n', "tasks.jsonl") == [{"n": 1}, "a\u2028b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "holds no tasks"),
        ("t.csv", "text,label\n,\n", "holds no tasks"),
        ("t.csv", "a,a\n1,2\n", "line 1 names the column 'a' twice"),
        ("t.csv", "a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells, but the header on line 1 has 2"),
        ("t.csv", "a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 2 has 3 cells, but the header on line 1 has 2"),
        ("t.csv", 'a,b\n"1,2\n3,4\n', "line 2 has a double quote out of place"),
        ("t.csv", "a,b\né,2\n".encode("cp1252"), "not UTF-8"),
        ("t.jsonl", '{"a": 1}\n{"a":\n', "line 2 is not JSON"),
        ("t.csv", "a,b\n1,2\n3\n", "line 3 has 1 cell, but"),
        ("t.csv", "a,b\n1,2\n# skip, this\n3,4\n", "line 3 looks like a comment"),
        ("t.csv", "# made, today\na,b\n1,2\n", "line 1 looks like a comment"),
        ("t.csv", "item,cost\npen,2\nink,3\nTotal,5\n", "line 4 looks like a total"),
        ("t.csv", "item,cost\n,(USD)\npen,2\n", "line 2 looks like a row of units"),
        ("t.csv", "item,cost\nname,USD\npen,2\nink,3\n", "line 2 looks like a row of units"),
        ("t.csv", "In,Out\ntext,label\nhi,a\n", "second row of the header"),
        ("t.csv", "In,,Out\na,b,c\nx,y,z\n", "leaves a column without a name"),
        ("t.csv", "What is love?\nWhy not?\n", "line 1 looks like a task"),
        ("t.csv", "user input\nHello, world\nBye, moon\n", "line 1 may be a title"),
        ("t.csv", "review\nGood,fast\nBad,slow\n", "line 1 may be a title"),
        ("t.csv", "#exported by x,v2\na,b\n1,2\n", "line 1 looks like a comment"),
        ("t.csv", "a,b\n1,2\n#todo: skip,this\n", "line 3 looks like a comment"),
        ("t.yaml", "a: 1\n", "it is YAML"),
        ("t.txt", "- prompt: hi\n  answer: ho\n", "it is YAML"),
        ("t.md", "| a | b |\n|---|---|\n| 1 | 2 |\n", "Markdown table"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(LedgerError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "content", "tasks"),
    [
        ("t.csv", "sentence\nHello, world\nBye, moon\n", [{"sentence": "Hello, world"}, {"sentence": "Bye, moon"}]),
        ("t.csv", "review\nGood, cheap\nBad, dear\n", [{"review": "Good, cheap"}, {"review": "Bad, dear"}]),
        ("t.csv", '# A comment\na,b\n" x ","1\r\n2"\r\n', [{"a": " x ", "b": "1\r\n2"}]),
        (
            "t.csv",
            'a,b\n#1,x\n"# 2",y\n"Total",5\n',
            [{"a": a, "b": b} for a, b in [("#1", "x"), ("# 2", "y"), ("Total", "5")]],
        ),
        ("t.tsv", 'a\tb\n"Hello" she said\t1\n', [{"a": '"Hello" she said', "b": "1"}]),
        ("t.txt", "Write a poem\nSay hello, then stop\n", ["Write a poem", "Say hello, then stop"]),
        ("t.txt", "a\tb\n1\t2\n", [{"a": "1", "b": "2"}]),
        ("t.txt", "Add 1,000\nHalve 2,500\n", ["Add 1,000", "Halve 2,500"]),
        ("t.txt", "f(a,b)\ng(c,d)\n", ["f(a,b)", "g(c,d)"]),
        ("t.json", '[\n {"a": 1},\n {"a": 2}\n]', [{"a": 1}, {"a": 2}]),
    ],
)
def test_a_file_is_read_just_as_it_was_meant(read, name, content, tasks):
    assert read(content, name) == tasks
