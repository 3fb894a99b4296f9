import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab_helpers import SHARED, needs_shared, read

from dm_labs import LabError
from dm_labs.data import corpora, labels, sources
from dm_labs.data.splitting import hold_out

ROWS = [
    ("A café, at last", "good"),
    ('"Fresh" it was not', "bad"),
    ("Une crème brûlée très fraîche; fine", "good"),
    ("None", "bad"),
]
CHINESE = [("汤很鲜，分量也足", "好"), ("米饭是凉的", "差"), ("𠮷野家很香", "好"), ("太咸了", "差")]


def table(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("header", [[], [("text", "label")], [("what", "verdict")]])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "legacy"])
def test_a_table_reads_the_same_however_it_was_saved(read_back, delimiter, header, encoding):
    for rows, legacy in ((ROWS, "cp1252"), (CHINESE, "gb18030")):
        for order in (1, -1):
            saved = table([row[::order] for row in header + rows], delimiter=delimiter)
            assert read_back(saved.encode(legacy if encoding == "legacy" else encoding)) == rows


@given(st.lists(st.text(' ab,;"\n\t\x85\u2028é中$', min_size=1).map(str.strip).filter(bool), min_size=2, max_size=6))
def test_any_text_survives_a_csv_file(tmp_path_factory, texts):
    rows, path = [(each, "xy"[i % 2]) for i, each in enumerate(texts)], tmp_path_factory.mktemp("csv") / "a.csv.gz"
    path.write_bytes(gzip.compress(table([("text", "label"), *rows]).encode()))
    assert read("classify", path) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("lead", ["", " "])
def test_a_stray_nul_is_named_and_not_taken_for_utf16(read_back, encoding, lead):
    with pytest.raises(LabError, match="line 2 has a NUL"):
        read_back(f"en,fr\n{lead}Hello.\0,Bonjour.\nA café.,Un café.\n".encode(encoding), "translate")


def test_two_language_columns_are_found_among_others_but_three_are_ambiguous(read_back):
    assert read_back("remarks,en,fr\nnew,Yes.,Oui.\nold,No.,Non.\n", "translate") == [("Yes.", "Oui."), ("No.", "Non.")]
    with pytest.raises(LabError, match="--columns"):
        read_back("de,en,fr\nJa.,Yes.,Oui.\nNein.,No.,Non.\n", "translate")


def test_the_report_names_what_was_understood_and_skipped(read_back, capsys):
    assert read_back("Survey\n\nid,Label,Text\n1,1,a\n2,0,\n3,1.0,c\n4,0,d\n") == [("a", "1"), ("c", "1"), ("d", "0")]
    report = capsys.readouterr().err
    for part in (
        "utf-8",
        "text in column 3",
        "title skipped on line 1",
        "3 rows",
        "empty cell: line 5",
        "'1.0' as '1'",
    ):
        assert part in report


@pytest.mark.parametrize(
    "content, option, settled, first",
    [
        ("text,a,b\nt,x,p\nu,y,q\nv,x,p\nw,y,q\n", "--columns", {"columns": ["text", "b"]}, ("t", "p")),
        ("s,z\nt,x\nu,x\nv,x\nw,y\n", "--header", {"header": "no"}, ("s", "z")),
        ("a,b;x\nc,d;y\ne,f;x\ng,h;y\n", "--delimiter", {"delimiter": "semicolon"}, ("a,b", "x")),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read_back, content, option, settled, first):
    with pytest.raises(LabError, match=option):
        read_back(content)
    assert read_back(content, **settled)[0] == first


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"PK\x03\x04rest", "save it as CSV"),
        (gzip.compress(b"text,label\n" * 99)[:-9], "cut or damaged"),
        ("text,label\nfine,a\nwarm, rich,b\nok,a\n", "line 3: 3 cells"),
        ('text,label\n"open,a\nnext,b\n12",b\nx,a\n', "line 2: a quote is not closed"),
        ("text,label\n很好很好,a\n".encode() + b"\xff,b\n", "line 3: not valid utf-8"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read_back, content, cause):
    with pytest.raises(LabError, match=cause):
        read_back(content)


def test_each_limit_is_named(read_back, monkeypatch):
    with pytest.raises(LabError, match="line 2.*200,000 characters"):
        read_back("text,label\n" + "a" * (corpora.MAX_CHARACTERS + 1) + ",x\n")
    with pytest.raises(LabError, match="limit of 5,000"):
        labels.check_labels([str(i) for i in range(5001)] * 2, "file")
    monkeypatch.setattr(sources, "MAX_BYTES", 2**20)
    with pytest.raises(LabError, match="limit of 1 MB"):
        read_back(gzip.compress(b"a" * 2**21))


def test_translation_tables_keep_quotes_and_drop_credits(read_back):
    content = 'Hi.\t嗨。\tCC-BY 2.0 #1\n"Go."\t走。\tCC-BY 2.0 #2\nNo, sir.\t不。\tCC-BY 2.0 #3\n'
    assert read_back(content, "translate") == [("Hi.", "嗨。"), ('"Go."', "走。"), ("No, sir.", "不。")]
    assert read_back(content, "translate", columns=[2, 1])[0] == ("嗨。", "Hi.")
    assert read_back("target,source\noui,yes\n", "translate") == [("yes", "oui")]


def test_parallel_files_stay_aligned_or_are_refused(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    a.write_bytes("one\x85still\n\nthree\n\n".encode())
    b.write_bytes(b"un\r\ndeux\r\ntrois")
    assert read("translate", a, b) == [("one\x85still", "un"), ("three", "trois")]
    b.write_text("un\n")
    with pytest.raises(LabError, match="3 lines.* has 1"):
        read("translate", a, b)


def test_a_folder_per_label_leaves_out_what_is_no_label(tmp_path):
    for name in ("train/pos/1.txt", "train/neg/2.txt", "train/unsup/3.txt", "train/urls.txt", "train/pos/.DS_Store"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    assert read("classify", tmp_path / "train") == [("train/neg/2.txt", "neg"), ("train/pos/1.txt", "pos")]
    with pytest.raises(LabError, match="one level too high"):
        read("classify", tmp_path)


def test_conll_files_give_words_and_tags(read_back):
    rest = "\t_" * 6
    conllu = f"# text = don't\n1-2\tdon't\t_\t_{rest}\n1\tdo\t_\tAUX{rest}\n2\tn't\t_\tPART{rest}\n2.1\tx\t_\tX{rest}\n"
    assert read_back(conllu, "tag") == [(["do", "n't"], ["AUX", "PART"])]
    assert read_back("-DOCSTART- O\n\n# SYM\n1 NUM\n\n\nGo\tV", "tag") == [
        (["#", "1"], ["SYM", "NUM"]),
        (["Go"], ["V"]),
    ]
    with pytest.raises(LabError, match="line 2: 1 column"):
        read_back("a X\nb\n", "tag")
    assert read_back("EU NNP B-NP B-ORG\n", "tag", columns=[1, 4]) == [(["EU"], ["B-ORG"])]


@needs_shared
@pytest.mark.parametrize(
    "name, cause",
    [
        ("empty", "is empty"),
        ("header-only", "no rows"),
        ("no-label-column", "one column"),
        ("one-label", "one label"),
        ("unclosed-quote", "line 8: a quote"),
    ],
)
def test_a_file_to_refuse_is_named_with_its_cause(cli, tmp_path, name, cause):
    status, _, message = cli("train", "classify", "--data", SHARED / f"awkward-files/refuse/{name}.csv")
    assert status == 2 and f"{name}.csv" in message.splitlines()[-1] and cause in message
    assert not list(tmp_path.iterdir())


@needs_shared
@pytest.mark.parametrize(
    "lab, names, count",
    [
        ("translate", "multi30k/train.de.gz multi30k/train.en.gz", 29000),
        ("translate", "tatoeba/cmn.txt", 23610),
        ("classify", "reviews/imdb_labelled.txt", 1000),
        ("tag", "ud-ewt/en_ewt-ud-test.conllu", 2077),
    ],
)
def test_a_real_corpus_has_all_its_rows(lab, names, count):
    examples = read(lab, *(SHARED / "data" / name for name in names.split()))
    assert len(examples) == count
    assert lab != "tag" or sum(len(words) for words, _ in examples) == 25094


@needs_shared
def test_repeated_rows_stay_on_one_side_of_the_split():
    train, valid = hold_out(read("translate", SHARED / "data/tatoeba/eng-fra-v2.txt"), 0)
    assert len(train) + len(valid) == 63594 and len(valid) > 1000
    assert not {source for source, _ in train} & {source for source, _ in valid}


@needs_shared
def test_a_file_sorted_by_label_has_both_labels_on_both_sides():
    train, valid = hold_out(read("classify", SHARED / "data/reviews/waimai_10k.csv"), 0, by_label=True)
    assert len(train) + len(valid) == 11987 and len(valid) == pytest.approx(1199, abs=5)
    assert {label for _, label in train} == {label for _, label in valid} == {"0", "1"}
