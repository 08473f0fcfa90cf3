"""Copies the Wikipedia text without the articles that overlap SQuAD's dev set, the source of XQuAD and QNLI.

python experiments/speedrun/clean_text.py DATA
"""

import json
import re
import sys
from pathlib import Path

from bert_jax.data.sources import find_files, open_text

CLEAN_WIKIPEDIA = "runs/speedrun-text"
OVERLAP_WORDS = 13  # as for GPT-3 (Brown et al. 2020, appendix C)


def ngrams(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return set(zip(*(words[start:] for start in range(OVERLAP_WORDS)), strict=False))


def clean(data: Path, out: Path) -> None:
    with open_text(find_files([f"{data}/squad/dev-v1.1.json*"])[0]) as file:
        passages = [each["context"] for article in json.load(file)["data"] for each in article["paragraphs"]]
    scored = set().union(*map(ngrams, passages))
    shards, dropped = find_files([f"{data}/wikipedia_en"]), 0
    out.mkdir(parents=True, exist_ok=True)
    for number, shard in enumerate(shards):
        with open_text(shard) as file:
            articles = re.findall(r"<doc .*?</doc>\n?", file.read(), re.DOTALL)
        kept = [article for article in articles if scored.isdisjoint(ngrams(article))]
        dropped += len(articles) - len(kept)
        (out / f"wiki_{number:04}").write_text("".join(kept), encoding="utf-8")
    print(f"Left out {dropped} articles.")


if __name__ == "__main__":
    clean(Path(sys.argv[1]), Path(CLEAN_WIKIPEDIA))
