import json
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, log_softmax

import bert_jax
from bert_jax.data.corpus import HELDOUT_TEXT
from bert_jax.data.heldout_text import _of_corpus, heldout_documents
from bert_jax.data.prepare import CorpusRequest, prepare_corpus
from bert_jax.errors import UserError
from bert_jax.evaluators import generated
from bert_jax.runs.execute import execute
from bert_jax.studies.loading import load_study
from bert_jax.studies.planning import Planner
from bert_jax.studies.preflight import preflight
from tests.corpora import TINY_RUN
from tests.hub.toys import toy_tokenizer
from tests.tasks.planted import FILLER, encoder

_STUDY = """
from bert_jax.studies.definition import new_study

def get_config(scale):
    study = new_study()
    study.corpus, study.seeds, study.finetune_seeds = {corpus!r}, 1, 2
    study.pretrain, study.arms, study.tasks = {pretrain}, {arms}, {tasks}
    return study
"""


def documents(words=FILLER, space=" ", count=4, seed=0):
    rng = random.Random(seed)
    return [tuple(space.join(rng.sample(words, 6)) + "." for _ in range(8)) for _ in range(count)]


def write_corpus(path, **options):
    texts = ("\n".join(sentence.capitalize() for sentence in x) for x in documents(count=40, **options))
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return str(path)


def blanked(cloze):
    return [cloze.text[start:end] for start, end, _ in cloze.blanks]


@pytest.mark.parametrize(
    ("words", "space"),
    [(FILLER, " "), (["да", "нет", "мир", "дом", "кот", "лес"], " "), ("東京首都大阪山川", "")],
)
def test_the_two_texts_differ_only_in_what_the_task_is_about(words, space):
    text = documents(words, space)
    whole = [" ".join(document) for document in text]
    for true, spoilt in generated.swapped_words(text):
        assert any(true.text in x for x in whole)
        assert blanked(true) == blanked(spoilt)[::-1] != blanked(spoilt)
        assert sorted(true.text) == sorted(spoilt.text)
    for make in (generated.next_sentence, generated.sentence_order):
        for true, spoilt in make(text):
            [home] = [x for x in whole if true.text in x]
            assert blanked(true) == blanked(spoilt)
            sentence, wrong = true.text[true.blanks[0][0] :], spoilt.text[: spoilt.blanks[0][0] - 1]
            assert f"{sentence} {wrong}" in home if make is generated.sentence_order else wrong not in home
    halves = generated.tagged_swaps(text)
    for name, part in (("train", text[:2]), ("test", text[2:])):
        for record in halves[name]:
            spelt, moved = (
                [record.text[a:b] for a, b in record.spans],
                np.flatnonzero(np.array(record.tags) == "moved"),
            )
            for at in moved[::2]:
                spelt[at : at + 2] = spelt[at + 1], spelt[at]
            assert any(space.join(spelt[:-1]) + "." in document for document in part)


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_a_blank_is_its_words_tokens(kind):
    tokenizer, text = toy_tokenizer(kind), "The quick fox, foxier, jumps"
    cloze = generated.Cloze(text, [(4, 9, 0), (15, 21, 1)])
    encoded, turns = generated.encode_contrasts([(cloze, cloze)], tokenizer)
    second = slice(encoded.bounds[1], None)
    found = [tokenizer.decode(encoded.ids[second][turns[second] == turn]).strip() for turn in (0, 1)]
    assert found == ["quick", "foxier"]


def test_the_score_is_that_of_masking_each_turn():
    model = bert_jax.load(encoder(), "float32")
    contrasts = generated.next_sentence(documents())[:3]

    def total(cloze):
        ids = model.tokenize([cloze.text])["input_ids"][0]  # each word is one token
        places = np.arange(len(ids) - 1 - len(cloze.blanks), len(ids) - 1)
        at, rows = (np.arange(len(places)) % 3, places), np.tile(ids, (3, 1))
        rows[at] = model.tokenizer.mask_id
        logits = model.module.apply({"params": model.params}, rows).mlm_logits[at]
        return log_softmax(logits, -1)[np.arange(len(places)), ids[places]].sum()

    margins = np.array([total(true) - total(spoilt) for true, spoilt in contrasts])
    found = generated.score_contrasts(model.scorer, *generated.encode_contrasts(contrasts, model.tokenizer))
    expected = {"accuracy": (margins > 0).mean(), "probability": expit(margins).mean()}
    assert found.metrics == pytest.approx(expected, abs=1e-5)


def test_the_text_is_the_same_for_any_tokenizer_and_no_arm_trains_on_it(tmp_path):
    request = CorpusRequest((write_corpus(tmp_path / "a.jsonl"),), "wordpiece", 300, heldout_fraction=0.2)
    text = heldout_documents([request])
    assert text == heldout_documents([replace(request, tokenizer="bpe", lowercase=False)])
    assert {tuple(map(str.lower, document)) for document in text} < set(documents(count=40))
    assert text[0][0][0].isupper()

    fewer = replace(request, heldout_fraction=0.1)
    assert heldout_documents([request, fewer]) == heldout_documents([fewer]) != text
    elsewhere = replace(request, paths=(write_corpus(tmp_path / "b.jsonl", seed=1),))
    assert heldout_documents([request, elsewhere]) == text

    corpus = prepare_corpus(request, tmp_path / "prepared")
    (corpus.folder / HELDOUT_TEXT).unlink()  # as in the first corpora
    assert _of_corpus(corpus) == [tuple(map(str.lower, document)) for document in text]


def planned(folder, arms, tasks):
    pretrain = TINY_RUN | {"train.steps": 2, "data.heldout_fraction": 0.2}
    text = _STUDY.format(corpus=write_corpus(folder / "a.jsonl"), pretrain=pretrain, arms=arms, tasks=tasks)
    (folder / "s.py").write_text(text)
    study = load_study(str(folder / "s.py"), "demo")
    return study, Planner(study, study, folder / "out").cells()


def test_each_task_is_one_run_of_a_study_and_saves_no_model(tmp_path):
    (tmp_path / "p.txt").write_text("of the\nthe of it\n")
    tasks = {name: {"task": name} for name in (*generated.CONTRASTS, "probe/swapped-words")}
    tasks = {name.replace("/", "-"): task for name, task in tasks.items()}
    study, cells = planned(
        tmp_path, {"a": {}}, tasks | {"p": {"task": "pairs", "test": str(tmp_path / "p.txt")}}
    )
    preflight(study, cells, dry=True)
    start, *runs = cells[0].runs
    execute(start, start.folder, "")
    results = [execute(run, run.folder, "") for run in runs]
    assert [result["headline"] for result in results] == ["probability"] * 4 + ["accuracy"]
    assert all(len(result["jackknife"]["probability"]) == 20 for result in results[:4])
    assert "unigram_accuracy" in results[-1]["metrics"]
    assert not any((run.folder / "model").exists() for run in runs)
    assert [run.inputs["test"] for run in runs] == [run.inputs["test"] for run in cells[1].runs[1:]]


def test_a_study_can_score_the_first_pairs_of_each_paradigm(tmp_path):
    rows = [f"of the {'it ' * n},the of,{'few' if n == 1 else 'many'}" for n in range(5)]
    (tmp_path / "p.csv").write_text("\n".join(["good,bad,paradigm", *rows]))
    task = {"task": "pairs", "test": str(tmp_path / "p.csv"), "settings": {"data.paradigm_pairs": 2}}
    start, run = planned(tmp_path, {"a": {}}, {"p": task})[1][0].runs
    execute(start, start.folder, "")
    paradigms = execute(run, run.folder, "")["details"]["paradigms"]
    assert {each["paradigm"]: each["pairs"] for each in paradigms} == {"many": 2, "few": 1}


def test_a_dry_run_refuses_likelihoods_of_electra_but_not_probes(tmp_path):
    arms = {"mlm": {}, "electra": {"objective": "electra"}}
    preflight(*planned(tmp_path, arms, {"moved": {"task": "probe/swapped-words"}}), dry=True)
    with pytest.raises(UserError, match="arm electra has no masked-language-model head"):
        preflight(*planned(tmp_path, arms, {"swaps": {"task": "swapped-words"}}), dry=True)


def test_documents_of_one_sentence_have_no_next():
    with pytest.raises(UserError, match="too few pairs of sentences"):
        generated.next_sentence([document[:1] for document in documents(count=50)])
