"""Encodings, zips, JSON, Excel and tag files. Plain tables are in test_reading.py."""

import csv
import io
import json
import re
import sys
import zipfile

import pytest
from lab_helpers import SHARED, needs_shared, read

from dm_labs import LabError
from dm_labs.data import sources

ROWS = [("Warm, rich soup", "1"), ("米饭是凉的", "0"), ('A 12" pizza', "1"), ("None", "0")]
RECORDS = [{"text": text, "label": int(label)} for text, label in ROWS]
SENTENCES = [(["#rain", "in", "New", "York"], ["O", "O", "B-LOC", "I-LOC"]), (["Ana", ","], ["B-PER", "O"])]
AWKWARD = SHARED / "awkward-files"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("Jedzenie było świetne, gorąco polecam", "cp1250"),
        ("Jedzenie było świetne, gorąco polecam", "iso8859-2"),
        ("Večeře byla výborná, děkuji", "cp1250"),
        ("Az étel kitűnő volt, köszönöm", "cp1250"),
        ("Yemek çok güzeldi, teşekkürler, sıcak", "cp1254"),
        ("這家餐廳的菜很好吃，下次還會再來", "big5"),
        ("음식이 정말 맛있어요 배달도 빨라요", "cp949"),
        ("この店の料理はとても美味しい", "cp932"),
        ("この店の料理はとても美味しい", "euc-jp"),
        ("еда была очень вкусной и горячей", "koi8-r"),
        ("อาหาร อร่อยมาก ส่งเร็ว ราคา ถูก", "cp874"),
    ],
)
def test_an_older_encoding_is_detected_and_shown(read_back, capsys, text, encoding):
    content = f"text\tlabel\n{text}\ta\nfine\tb\n".encode(encoding)
    assert read_back(content)[0][0] == text
    assert f"If '{next(word for word in re.split('[ ,]', text) if not word.isascii())}" in capsys.readouterr().err


def test_one_chinese_line_in_a_long_english_file_is_found(read_back):
    rows = "".join(f"plain message number {n}\t{n % 2}\n" for n in range(20_000))
    assert read_back(f"{rows}米饭是凉的\t1\n".encode("gbk"))[-1][0] == "米饭是凉的"


def test_a_damaged_line_of_a_gbk_file_is_named(read_back):
    rows = "text,label\n" + "米饭是凉的,a\n汤很鲜，分量也足,b\n" * 10
    damaged = rows.encode("gbk") + "米饭是凉的".encode("gbk")[:-1] + b",a\n" + rows.encode("gbk")
    with pytest.raises(LabError, match="--encoding"):
        read_back(damaged)
    with pytest.raises(LabError, match="line 22: not valid gbk"):
        read_back(damaged, encoding="gbk")


@pytest.mark.parametrize("count", [4, 20, 3000])
def test_english_texts_with_chinese_labels_are_read_as_gbk(read_back, count):
    rows = [(f"the soup of day {n}", ("正面", "负面")[n % 2]) for n in range(count)]
    assert read_back("".join(f"{text},{label}\r\n" for text, label in rows).encode("gbk")) == rows


def test_bytes_that_two_encodings_fit_are_refused_with_both_readings(read_back):
    content = "text,label\nsoup,café\ntea,Größe\n".encode("cp1252")
    with pytest.raises(LabError, match="(?s)in cp1253, or 'café Größe' in cp1252.*Give --encoding"):
        read_back(content)
    assert read_back(content, encoding="cp1252")[1] == ("tea", "Größe")


def test_without_chardet_only_detection_is_lost(read_back, monkeypatch):
    monkeypatch.setitem(sys.modules, "chardet", None)
    content = "text,label\n米饭是凉的,a\n很好,b\n"
    assert (
        read_back(content) == read_back(content.encode("gbk"), encoding="gbk") == [("米饭是凉的", "a"), ("很好", "b")]
    )
    assert read_back(content.encode("utf-16")) == read_back(content)
    with pytest.raises(LabError, match="such as gbk; or, to have it detected"):
        read_back(content.encode("gbk"))


@pytest.mark.parametrize(
    "text", ["«\xa0Où est la crème de l’été\xa0?\xa0»", "¿Señor, qué día?", "Ações são ótimas", "Blåbær på øya"]
)
def test_western_languages_are_still_recognised(read_back, text):
    assert read_back(f"text\tlabel\n{text}\ta\nfine\tb\n".encode("cp1252"))[0][0] == text


def test_english_with_a_few_signs_is_read(read_back):
    rows = "".join(f"plain message number {n}\tham\n" for n in range(99))
    assert read_back(f"win £100, don’t wait\tspam\n{rows}".encode("cp1252"))[0][0] == "win £100, don’t wait"


def test_a_folders_encoding_is_judged_as_a_whole(tmp_path):
    texts = {"a/1": "联通", "a/2": "这家的米饭是凉的", "b/3": "好", "b/4": "ok"}  # the first is nearly valid UTF-8
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode("gb18030"))
    (tmp_path / "b/6").write_bytes("后来加的".encode())
    assert [text for text, _ in read("classify", tmp_path)] == [*texts.values(), "后来加的"]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        f"```json\n// rows\n{json.dumps(RECORDS)}\n```\n",
        "\n\n".join(map(json.dumps, RECORDS)),
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps([{"id": n, **record, "meta": {"topic": "x"}} for n, record in enumerate(RECORDS)]),
        json.dumps([{"label": [record["label"] + 0.0], "text": record["text"]} for record in RECORDS]),
        json.dumps({key: [record[key] for record in RECORDS] for key in RECORDS[0]}),
        json.dumps({key: {n: record[key] for n, record in enumerate(RECORDS)} for key in RECORDS[0]}),
        json.dumps({"columns": ["text", "label"], "data": ROWS}),
        json.dumps({f"r{n}": record for n, record in enumerate(RECORDS)}),
        json.dumps(ROWS),
        json.dumps([*RECORDS, {"text": "no label", "label": None}]),
        "".join(f"__label__{label} {text}\n" for text, label in ROWS),
        'label,text,,\n1,Warm, rich soup,\n0,米饭是凉的,,\n1,"A 12"" pizza",,\n0,None,,\n',
        'text,label\nWarm, rich soup,1\n米饭是凉的,0\n"A 12"" pizza",1\nNone,0\n',
        'text,label,\n"Warm, rich soup",1,check this\n米饭是凉的,0,\n"A 12"" pizza",1,\nNone,0,\n',
        'what,verdict\n"Warm, rich soup",1\n米饭是凉的,0\n\ufeffwhat,verdict\n"A 12"" pizza",1\nNone,0\n',
    ],
)
def test_each_form_of_a_table_gives_the_same_rows(read_back, content):
    assert read_back(content) == ROWS


@pytest.mark.parametrize(
    "content, cause",
    [
        ('{"text": "a", "label": 1}\n{"text": "b", "label": \n', "line 2: not valid JSON"),
        ('[{"text": "a", "label": 1},\n\n3]', "item 2: expected an object"),
        ('{"text": "a", "label": [1, 2]}\n{"text": "b", "label": [1]}', "line 1: a list"),
        (
            json.dumps({"train": RECORDS, "test": RECORDS}),
            "lists of rows: train, test. Choose one of them with --sheet",
        ),
        ("[]", "is empty"),
        ("text,label\na,x\nlabel,text\ny,b\n", "line 3: a second header"),
        ("text,label\na,x\nb,x,y\nc,y\n", "line 3: 3 cells"),
        (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(read_back, content, cause):
    with pytest.raises(LabError, match=cause):
        read_back(content)


def test_translations_are_found_inside_an_object_and_not_taken_for_a_header(read_back):
    assert read_back('{"id": 1, "translation": {"en": "Go", "ro": "Du-te"}}', "translate")[0] == ("Go", "Du-te")
    assert len(read_back("English\t英语\ninput\t输入\ncat\t猫\n", "translate")) == 3


def test_a_number_that_starts_each_line_is_a_label_only_if_there_are_no_columns(read_back):
    assert read_back("1 May,05-01\n1 June,06-01\n", "translate")[0] == ("1 May", "05-01")
    assert read_back("1 Who is it?\n0 Why\n1 Who, me?\n0 How\n")[2] == ("Who, me?", "1")


def test_a_stray_quote_is_told_from_a_text_of_several_lines(read_back):
    with pytest.raises(LabError, match="line 2: a quote is not closed"):
        read_back('en,de\n"Hi,Hallo\nIt is 5",Es ist 5\n', "translate")
    assert len(read_back('en,de\nHello,"Hallo\nTschüss, Ana"\nGo,Geh\n', "translate")) == 2
    assert len(read_back('stars,review\n1,bad\n2,poor\n1,"Two things:\n1,cold\n2,late"\n')) == 3


def test_a_workbook_gives_its_one_table_or_asks_which(read_back, monkeypatch, capsys):
    book, file = pytest.importorskip("openpyxl").Workbook(), io.BytesIO()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("reviews")
    for row in [["Survey"], [], ["text", "label"], *([text, float(label)] for text, label in ROWS)]:
        sheet.append(row)
    book.save(file)
    assert read_back(file.getvalue()) == ROWS and "sheet 'reviews' (not read: 'Sheet')" in capsys.readouterr().err
    for title in ("test", "train"):
        more = book.create_sheet(title)
        for number in range(12):
            more.append([f"{title} {number}", number % 2])
    book.save(several := io.BytesIO())
    with pytest.raises(LabError, match="test, train. Choose one of them with --sheet"):
        read_back(several.getvalue())
    assert read_back(several.getvalue(), sheet="train")[0] == ("train 0", "0")
    with pytest.raises(LabError, match="damaged Excel file"):
        read_back(file.getvalue()[:-40])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(LabError, match=r'"\.\[excel\]"'):
        read_back(file.getvalue())


def test_a_zip_stands_for_what_it_holds(tmp_path, monkeypatch):
    path, rows = tmp_path / "a.zip", json.dumps(RECORDS)
    path.write_bytes(zipped({"set/rows.json": rows, "set/README.md": "x", "__MACOSX/set/._rows.json": "x"}))
    assert read("classify", path) == ROWS
    path.write_bytes(zipped({"set/train.json": rows, "set/test.json": "[]"}))
    with pytest.raises(LabError, match=r"test.json, train.json. Name one, as in .*a.zip.set.test.json"):
        read("classify", path)
    with pytest.raises(LabError, match="has no dev.json"):
        read("classify", path / "set/dev.json")
    assert read("classify", path / "set/train.json") == ROWS
    # Folders as Chinese Windows zips them, with their names in GBK.
    content = zipped({"set/AAAA/1.txt": "这家很好吃".encode("gbk"), "set/BBBB/1.txt": "米饭是凉的".encode("gbk")})
    path.write_bytes(content.replace(b"AAAA", "正面".encode("gbk")).replace(b"BBBB", "负面".encode("gbk")))
    assert read("classify", path) == [("这家很好吃", "正面"), ("米饭是凉的", "负面")]
    path.write_bytes(content[:-30])
    with pytest.raises(LabError, match="cut or damaged"):
        read("classify", path)
    monkeypatch.setattr(sources, "MAX_BYTES", 2**20)
    path.write_bytes(zipped({f"{label}/1.txt": "a" * 600_000 for label in "ab"}))
    with pytest.raises(LabError, match="limit of 1 MB"):
        read("classify", path)
    assert [entry.name for entry in tmp_path.iterdir()] == ["a.zip"]


def word_a_line(form, before="", between="\n"):
    lines = (
        [form.format(w=w, t=t, n=n, s=s) for n, (w, t) in enumerate(zip(*each), 1)] for s, each in enumerate(SENTENCES)
    )
    return before + between.join("".join(line + "\n" for line in sentence) for sentence in lines)


@pytest.mark.parametrize(
    "content",
    [
        word_a_line("{w} {t}", "# newpar\n"),
        word_a_line("{w}\t{t}", "Token\tLabel\n", "\t\nToken\tLabel\n"),
        word_a_line("{t}\t{w}"),
        word_a_line('"{w}"\t"{t}"'),
        word_a_line("{w}\t{t}", "Weekly report\n\n"),
        word_a_line("{w} NN I-NP {t}", "-DOCSTART- -X- -X- O\n\n"),
        word_a_line("{n}\t{w}\t{t}\t-\t-", "# text = a\tb\tc\td\te\n"),
        word_a_line("{n}\t{w}\t_\t{t}" + "\t_" * 6, "#\n#sent_id\t1\n", "\n# a b c d e f g h i\n"),
        word_a_line('Sentence: {s},"{w}",NN,{t}', "Sentence #,Word,POS,Tag\n", ""),
        "".join(f"{' '.join(words)}\t{' '.join(tags)}\n" for words, tags in SENTENCES),
        "text_a\tlabel\n" + "".join("\x02".join(words) + "\t" + "\x02".join(tags) + "\n" for words, tags in SENTENCES),
        "tokens,tags\n" + "".join(f'"{words}","{tags}"\n' for words, tags in SENTENCES),
        "".join(" ".join(map("/".join, zip(*sentence))) + "\n" for sentence in SENTENCES),
        json.dumps([{"id": 1, "tokens": w, "pos_tags": w, "ner_tags": t} for w, t in SENTENCES]),
    ],
)
def test_each_form_of_a_tag_file_gives_the_same_sentences(read_back, content):
    assert read_back(content, "tag") == SENTENCES


def test_sentences_may_be_tagged_by_character_or_in_a_second_file(read_back, tmp_path):
    assert read_back("去北京\tO B-LOC I-LOC\n", "tag") == [(list("去北京"), ["O", "B-LOC", "I-LOC"])]
    (tmp_path / "words").write_text("a b c\nd\n")
    (tmp_path / "tags").write_text("X X X\nY\n")
    assert read("tag", tmp_path / "words", tmp_path / "tags") == [(["a", "b", "c"], ["X"] * 3), (["d"], ["Y"])]


@pytest.mark.parametrize(
    "content, cause",
    [
        ("a b\tO O\nc d e\tO O\n", r"line 2: 3 word\(s\) but 2 tag"),
        ("a NN x\nb VB y\n", "--columns"),
        ("1 a B-ORG B-LOC\n2 b B-LOC O\n", "--columns"),
        (
            '{"text": "北京", "label": {"place": {"北京": [[1, 2]]}}}\n' * 2,
            "line 1: the offsets of the entity '北京' point at '京'",
        ),
        ('{"text": "北京", "label": [[0, 3, "place"]]}\n' * 2, "does not fit a text of 2"),
        ('{"text": "北京", "label": [{"type": "place"}]}\n' * 2, "needs a start, an end and a type"),
        ("# only\n# remarks here\n", "no tagged words"),
    ],
)
def test_a_tag_file_that_cannot_be_trusted_is_refused(read_back, content, cause):
    with pytest.raises(LabError, match=cause):
        read_back(content, "tag")


@needs_shared
def test_every_awkward_file_holds_the_clean_files_rows():
    pytest.importorskip("openpyxl")
    paths = [*(AWKWARD / "same").iterdir(), *(AWKWARD / "formats").iterdir()]
    assert len(paths) > 10
    for path in paths:
        with open(AWKWARD / f"{path.name.split('-')[0]}.csv", encoding="utf-8", newline="") as clean:
            assert sorted(read("classify", path)) == sorted([tuple(row) for row in csv.reader(clean)][1:]), path.name
    for path in (AWKWARD / "tags").iterdir():
        assert sorted(read("tag", path)) == sorted(read("tag", AWKWARD / "tags/clean.txt")), path.name


@needs_shared
@pytest.mark.parametrize(
    "lab, name, right",
    [
        ("classify", "korean-cp949.csv", 6),
        ("classify", "numbered-list-in-quotes.csv", 13),
        ("classify", "conflicting-labels.csv", "too few different texts"),
        ("translate", "stray-quote-pairs.csv", "line 2"),
        ("translate", "word-list.tsv", 4),
        ("tag", "space-as-token.txt", 2),
    ],
)
def test_a_hard_file_is_read_whole_or_refused_with_its_cause(cli, lab, name, right):
    if isinstance(right, int):
        assert len(read(lab, AWKWARD / "hard" / name)) == right
    else:
        status, _, message = cli("train", lab, "--data", AWKWARD / "hard" / name)
        assert status == 2 and right in message.partition("error:")[2] and "--lr" not in message
