"""Files with a word on each line: CoNLL-U treebanks, and column files such as CoNLL-2003's."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import conllu
from conllu.exceptions import ParseException

from ingest.text.words import WORDS, Word, from_lists
from store.errors import UserError

MOST_WORDS = 100_000
TREEBANK_LABELS = ("upos", "xpos", "deprel", "lemma", "head")
TAG = "tag"
"""The label in a column file's last column. Any others go by their columns' numbers."""
_COMMENT = re.compile(r"# *[\w. -]+ = |# (id|newdoc|newpar)\b")
_TAG = re.compile(r"O|[BIESLU]-[\w.-]+|[A-Z][A-Z$]{1,5}|[.,:]")
_SAMPLE_SENTENCES = 50
_BEGIN = "#begin document"
_ONTONOTES = {"pos": 4, "lemma": 6, "speaker": 9, "entity": 10, TAG: -1}
"""The labels of a CoNLL-2012 file, by their columns. The last one marks coreference."""

Sentence = tuple[int, list[str]]
"""The number of its first line, and its lines."""
Record = tuple[str, dict[str, Any] | str]


def read_conllu(file: IO[str], longest: int) -> Iterator[Record]:
    """Each sentence as a record of its text, its words and its comments, such as sent_id."""
    return _treebank(_sentences(file, longest))


def read_columns(file: IO[str], longest: int) -> Iterator[Record]:
    """Each sentence of a file whose lines hold a word and its tags, perhaps after its number."""
    rest = _sentences(file, longest)
    first = list(islice(rest, _SAMPLE_SENTENCES))
    if first and first[0][1][0].startswith(_BEGIN):
        yield from _ontonotes(chain(first, rest))
        return
    sample = [
        rows for _, lines in first if (rows := _word_rows(lines)) and not _starts_document(rows)
    ]
    numbered = all(len(rows[0]) > 2 and rows[0][0].split("-")[0] in ("0", "1") for rows in sample)
    numbered = numbered and any(len(rows) > 1 and rows[1][0][:1].isdigit() for rows in sample)
    if numbered and all(len(rows[0]) == 10 for rows in sample):
        yield from _treebank(chain(first, rest))
        return
    width, documents = len(sample[0][0]) if sample else 0, 0
    for number, lines in chain(first, rest):
        rows = _word_rows(lines)
        if _starts_document(rows):
            documents, rows = documents + 1, rows[1:]
        if odd := [row for row in rows if len(row) != width]:
            problem = f"{odd[0][0][:40]!r} has {len(odd[0])} columns, and the first word {width}"
            yield f"line {number}", problem
        elif rows:
            words, *tags = map(list, [*zip(*rows, strict=True)][numbered:])
            names = [*map(str, range(2 + numbered, width)), TAG]
            text, labelled = from_lists(words, dict(zip(names, tags, strict=False)))
            fields = {"newdoc_id": documents} if documents else {}
            yield f"line {number}", fields | {"text": text, WORDS: labelled}


def _ontonotes(sentences: Iterator[Sentence]) -> Iterator[Record]:
    """CoNLL-2012, whose words are in column 4, and whose width differs between sentences."""
    document = ""
    for number, lines in sentences:
        for line in lines:
            if line.startswith(_BEGIN):
                document = line.removeprefix(_BEGIN).strip()
        rows = [line.split() for line in lines if not line.startswith("#")]
        if any(len(row) < 5 or len(row) != len(rows[0]) for row in rows):
            yield f"line {number}", "its words do not all have the same 5 or more columns"
        elif rows:
            present = {name: at for name, at in _ONTONOTES.items() if at < len(rows[0]) - 1}
            labels = {name: [row[at] for row in rows] for name, at in present.items()}
            text, words = from_lists([row[3] for row in rows], labels)
            yield f"line {number}", {"newdoc_id": document, "text": text, WORDS: words}


def has_word_lines(start: str) -> bool:
    """Whether the start of a text is plainly a word and a tag on each line."""
    lines = [line for line in start.split("\n")[:200][:-1] if line[:1] != "#"]
    rows = [_cells(line) for line in lines if line.strip()]
    tagged = [
        row for row in rows if len(row) == len(rows[-1]) > 1 and any(map(_TAG.fullmatch, row[1:]))
    ]
    single = all(" " not in cell for row in tagged for cell in row)
    has_sentences = any(not line.strip() for line in lines) or len(rows) > 150
    return len(tagged) >= max(5, 0.9 * len(rows)) and single and has_sentences


def _sentences(file: IO[str], longest: int) -> Iterator[Sentence]:
    lines: list[str] = []
    size = 0
    for number, line in enumerate(chain(iter(lambda: file.readline(longest + 1), ""), [""]), 1):
        if line.strip():
            lines.append(line.lstrip("\ufeff"))
            if (size := size + len(line)) > longest or len(lines) > MOST_WORDS:
                raise UserError(
                    f"{file.name}, line {number - len(lines) + 1}: its sentence is over "
                    f"{MOST_WORDS:,} lines or {longest:,} characters. End each with a blank line."
                )
        elif lines:
            yield number - len(lines), lines
            lines, size = [], 0


def _cells(line: str) -> list[str]:
    return re.split(r" *\t[\t ]*" if "\t" in line.strip() else " +", line.strip(" \t\r\n"))


def _word_rows(lines: list[str]) -> list[list[str]]:
    """Without the comments at the top. A line that starts with # may also be a word."""
    rows, start = [*map(_cells, lines)], 0
    for line, row in zip(lines, rows, strict=True):
        if not (_COMMENT.match(line) or (line[0] == "#" and len(row) != len(rows[-1]))):
            break
        start += 1
    return rows[start:]


def _starts_document(rows: list[list[str]]) -> bool:
    return bool(rows) and rows[0][0] == "-DOCSTART-"


def _treebank(sentences: Iterator[Sentence]) -> Iterator[Record]:
    document: dict[str, str] = {}
    for number, lines in sentences:
        try:
            if any(row[0] != "#" and row.count("\t") != 9 for row in lines):
                raise ParseException("a word's line does not have 10 columns between tabs")
            (sentence,) = conllu.parse("".join(lines))
        except ParseException as error:
            yield f"line {number}", f"its sentence is not CoNLL-U ({error})"
        else:
            comments = {key.replace(" ", "_"): text for key, text in sentence.metadata.items()}
            document |= {key: comments[key] for key in comments.keys() & {"newdoc_id"}}
            yield f"line {number}", document | comments | _text_and_words(sentence)


def _text_and_words(sentence: conllu.TokenList) -> dict[str, Any]:
    """The text is spelled from the surface tokens, of which one such as "didn't" is two words.

    An empty node is no word. Nor are the parts of "du" spelled in it, so they have no `end`.
    """
    words = [word for word in sentence if isinstance(word["id"], int)]
    ranges = {t["id"][0]: t for t in sentence if isinstance(t["id"], tuple) and t["id"][1] == "-"}
    text, space, found = "", "", list[Word]()
    while len(found) < len(words):
        first = words[len(found)]
        token = ranges.get(first["id"], first)
        size = 1 if token is first else token["id"][2] - token["id"][0] + 1
        parts = words[len(found) : len(found) + size]
        spelled = "".join(part["form"] for part in parts) == token["form"]
        end = len(text + space)
        for part in parts:
            end += len(part["form"])
            labels = {key: None if part[key] == "_" else part[key] for key in TREEBANK_LABELS}
            labels = (part["feats"] or {}) | labels
            found.append(Word(part["form"], end if spelled else None, labels))
        text += space + token["form"]
        space = "" if (token["misc"] or {}).get("SpaceAfter") == "No" else " "
    return {"text": text, WORDS: found}
