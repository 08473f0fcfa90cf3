"""Finds the paragraphs and documents in lines of text, however they are laid out."""

import itertools
import re
from collections.abc import Iterable, Iterator

from bert_jax.config.sections import Layout
from bert_jax.data.sentences import Sentence, Verbatim, split_sentences

# A reader yields paragraphs, and END after each document. A `Sentence` is not split any further.
Passages = Iterator[str | None]
END = None

_WIKITEXT_HEADING = re.compile(r" ?(= )+(?P<title>[^=].*?)( =)+\s*")
_WIKITEXT_SPACING = [
    (re.compile(r" @([-,.])@ "), r"\1"),
    (re.compile(r'" ([^"]*) "'), r'"\1"'),
    (re.compile(r" (?=(?:[,.;:!?%)\]]|'(?:s|t|d|m|re|ve|ll))(?!\w))|(?<=[(\[$]) "), ""),
]
_SENTENCE_END = re.compile(r"""[.!?…。！？।؟]["'”’»)\]]*$""")
_WRAPPED = "hard-wrapped text, one document per file"
_LONGEST_PARAGRAPH = 100_000  # characters of hard-wrapped text gathered at a time


def named(layout: Layout, head: list[str], lines: Iterable[str]) -> tuple[str, Passages]:
    """As `plain_text`, for a layout that the user chose."""
    if layout == "wrapped":
        return _WRAPPED, unwrap(lines)
    if layout == "lines":
        return "a document per line", records(line.rstrip("\n") for line in lines)
    sentences, several = layout == "sentences", layout != "files"
    return _describe(sentences, several), _by_line(head, lines, sentences, several)


def plain_text(head: list[str], lines: Iterable[str], collection: bool) -> tuple[str, Passages]:
    """The layout's description and its passages, judged from `head`, the first of `lines`.

    `collection` says that the file may well hold many documents: it is large, or the only one.
    A blank line ends a document only if most text is in blocks of several lines, and either the file is
    such a collection or its lines are mostly single sentences. Otherwise the file is one document.
    """
    if is_wrapped(head):
        return _WRAPPED, unwrap(lines)
    stripped = (line.strip() for line in head)
    blocks = [list(block) for filled, block in itertools.groupby(stripped, bool) if filled]
    filled = [line for block in blocks for line in block]
    sample = filled[:: len(filled) // 200 + 1]
    whole = [line for line in sample if len(line) < 2000 and len(split_sentences(line)) == 1]
    sentences = _size(whole) > 0.8 * _size(sample)
    grouped = sum(_size(block) for block in blocks if len(block) > 1) > 0.5 * _size(filled)
    blank_ends_document = grouped and (collection or _size(whole) > 0.5 * _size(sample))
    passages = _by_line(head, lines, sentences and grouped, blank_ends_document)
    return _describe(sentences, blank_ends_document and len(blocks) > 1), passages


def _describe(sentences: bool, several: bool) -> str:
    document = "a blank line between documents" if several else "one document per file"
    return f"a {'sentence' if sentences else 'paragraph'} per line, {document}"


def _size(lines: list[str]) -> int:
    return sum(map(len, lines))


def _by_line(head: list[str], lines: Iterable[str], sentences: bool, blank_ends_document: bool) -> Passages:
    """Line breaks are the file's layout and not text, unless the lines are indented as code is."""
    filled = [line for line in head if line.strip()]
    indented = sum(line.startswith(("  ", "\t")) for line in filled)
    is_code = 0.1 * len(filled) < indented < len(filled)
    before = ""  # the line breaks since the document's last text
    for line in lines:
        if not line.strip():
            if blank_ends_document:
                yield END
            before = "" if blank_ends_document else (before + line)[:_LONGEST_PARAGRAPH]
        elif is_code:
            text = line.rstrip()
            yield Verbatim(before + text)
            before = line[len(text) :]
        else:
            yield Sentence(line) if sentences else line


def records(texts: Iterable[str]) -> Passages:
    for text in texts:
        yield Verbatim(text)
        yield END


def sentences_of(passage: str) -> list[str]:
    if not isinstance(passage, Verbatim):
        return split_sentences(passage)
    lines = passage.splitlines()
    paragraphs = filter(None, unwrap(lines) if is_wrapped(lines[:1000]) else lines)
    return [sentence for paragraph in paragraphs for sentence in split_sentences(paragraph)]


def is_wrapped(lines: list[str]) -> bool:
    """Whether lines break where the next word would not have fitted, often inside a sentence."""
    pairs = itertools.pairwise(line.rstrip() for line in lines)
    breaks = [(line, following) for line, following in pairs if line and following]
    if not breaks:
        return False
    width = sorted(len(line) for line, _ in breaks)[len(breaks) * 9 // 10]
    overlong = [line for line in lines if len(line) > 2 * width]  # a list among unwrapped paragraphs
    if not 25 <= width <= 200 or _size(overlong) > 0.3 * _size(lines):
        return False
    if 15 * sum(line.count(" ") for line in lines) > _size(lines):
        full = [line for line, after in breaks if len(line) + len(after.split(None, 1)[0]) >= 0.8 * width]
    else:  # a script without spaces can break anywhere, so its wrapped lines are all but equal
        full = [line for line, _ in breaks if len(line) >= 0.95 * width]
    unfinished = [line for line in full if not _SENTENCE_END.search(line[-8:])]
    # Headlines or chat messages can be of much the same length too, but they have no punctuation.
    prose = any(re.search(r"[.!?,]", line) for line in lines)
    size = _size([line for line, _ in breaks])
    return prose and _size(full) > 0.7 * size and _size(unfinished) > 0.4 * size


def unwrap(lines: Iterable[str]) -> Passages:
    paragraph: list[str] = []
    size = 0
    for line in lines:
        paragraph.append(line := line.strip())
        size += len(line)
        full = size > _LONGEST_PARAGRAPH and (line.endswith(".") or size > 2 * _LONGEST_PARAGRAPH)
        if full or not line:
            yield " ".join(paragraph)
            paragraph, size = [], 0
    yield " ".join(paragraph)


def wikiextractor(lines: Iterable[str]) -> Passages:
    """A document is an article, with its title line."""
    for line in lines:
        if line.startswith("<doc ") or line.strip() == "</doc>":
            yield END
        else:  # newer versions escape these three
            yield line.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _heading(line: str) -> re.Match[str] | None:
    return _WIKITEXT_HEADING.fullmatch(line) if len(line) < 500 else None


def is_wikitext(head: list[str]) -> bool:
    filled = [line for line in head if line.strip()]
    if filled and _heading(filled[0]):
        return True
    # A later shard begins inside an article.
    return all(line.startswith(" ") for line in filled) and any(" @-@ " in line for line in filled)


def wikitext(head: list[str], lines: Iterable[str]) -> Passages:
    """Articles begin at " = Title = " between blank lines; elsewhere that shape is a formula or a legend.

    WikiText's "@-@" and its spaces before punctuation are undone.
    """
    spaced = any(_heading(line) and not following.strip() for line, following in itertools.pairwise(head))
    previous = ""
    for line, following in itertools.pairwise(itertools.chain(lines, [""])):
        alone = not spaced or not (previous.strip() or following.strip())
        previous = line
        if alone and (heading := _heading(line)):
            if not line.lstrip().startswith("= ="):
                yield END
            line = heading["title"]
        for pattern, replacement in _WIKITEXT_SPACING:
            line = pattern.sub(replacement, line)
        yield line
