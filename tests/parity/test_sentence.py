"""Bi-encoders, rerankers and their losses against sentence-transformers."""

import json

import numpy as np
import pytest

import bert_jax
from bert_jax.data.labelled import Query, TextRecord
from bert_jax.tasks.embedding import Embedding
from tests.hub.toys import toy_tokenizer
from tests.parity.conftest import PAIRS, TEXTS
from tests.tasks import topics

pytestmark = pytest.mark.parity

INPUTS = [*TEXTS, "", "  Spaces around. ", "The lazy dog jumps over the quick brown fox. " * 30]
PAIR_INPUTS = [*PAIRS, ("Who jumps?", INPUTS[-1] * 2), (INPUTS[-1], "ok")]
MODES = ("lasttoken", "weightedmean", "mean_sqrt_len_tokens", "mean", "max", "cls")


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("sentence_transformers")


def assert_same_vectors(reference, ours, theirs):
    for name, encode in (
        (None, theirs.encode),
        ("query", theirs.encode_query),
        ("document", theirs.encode_document),
    ):
        reference.assert_close(ours.embed(INPUTS, prompt_name=name), encode(INPUTS))


def assert_same_scores(reference, ours, theirs):
    return reference.assert_close(
        [found["score"] for found in ours.predict(PAIR_INPUTS)], theirs.predict(PAIR_INPUTS)
    )


@pytest.mark.parametrize(
    ("family", "modes", "include_prompt", "dense"),
    [
        ("BertModel", MODES, True, False),
        ("RobertaModel", MODES, False, False),
        ("DistilBertModel", "cls", True, True),
        ("ModernBertModel", "mean", False, True),
    ],
)
def test_toys_load_and_export(reference, library, tmp_path, family, modes, include_prompt, dense):
    from sentence_transformers.sentence_transformer import modules

    nn = reference.torch.nn
    stack = [modules.Transformer(str(reference.random_model(family)[1]), max_seq_length=40)]
    stack.append(modules.Pooling(16, modes, include_prompt))
    if dense:
        stack += [modules.Dense(16, 12), modules.Dense(12, 10, activation_function=nn.GELU())]
        stack += [modules.Dense(10, 8, False, nn.Identity()), modules.Normalize()]
    prompts = {"query": "Is it: ", "document": "The dog ", "other": "fox"}
    theirs = library.SentenceTransformer(
        modules=stack, prompts=prompts, default_prompt_name="other", truncate_dim=6 if dense else None
    )
    theirs.save(str(tmp_path / "saved"), create_model_card=False)
    ours = bert_jax.load(tmp_path / "saved", "float32")
    assert_same_vectors(reference, ours, theirs)
    ours.export(tmp_path / "exported")
    assert_same_vectors(reference, ours, library.SentenceTransformer(str(tmp_path / "exported")))


def test_a_plain_encoder_and_the_older_layouts_lowercasing(reference, library, tmp_path):
    folder = reference.random_model("BertForMaskedLM")[1]
    plain = bert_jax.load(folder, "float32")
    assert_same_vectors(reference, plain, library.SentenceTransformer(str(folder)))
    bert_jax.Model(plain.embedder.bundle).export(tmp_path)
    (tmp_path / "sentence_bert_config.json").write_text(
        json.dumps({"max_seq_length": 20, "do_lower_case": True})
    )
    ours = bert_jax.load(tmp_path, "float32")
    assert_same_vectors(reference, ours, library.SentenceTransformer(str(tmp_path)))
    np.testing.assert_allclose(*ours.embed(["The Dog", "the dog"]), atol=1e-5)


@pytest.mark.parametrize(("activation", "prompt"), [("Identity", None), ("Sigmoid", "ask")])
def test_a_cross_encoder_loads_and_exports(reference, library, tmp_path, activation, prompt):
    theirs = library.CrossEncoder(
        str(reference.random_model("BertForSequenceClassification", num_labels=1)[1]),
        max_length=40,
        activation_fn=getattr(reference.torch.nn, activation)(),
        prompts={"ask": "Is it: "},
        default_prompt_name=prompt,
    )
    theirs.save(str(tmp_path / "saved"), create_model_card=False)
    ours = bert_jax.load(tmp_path / "saved", "float32")
    assert_same_scores(reference, ours, theirs)
    ours.export(tmp_path / "exported")
    assert_same_scores(reference, ours, library.CrossEncoder(str(tmp_path / "exported")))


def test_trained_models_export(reference, library, tmp_path):
    embedder, reranker = topics.loaded("embed"), topics.loaded("rerank")
    embedder.export(tmp_path / "embed")
    assert_same_vectors(reference, embedder, library.SentenceTransformer(str(tmp_path / "embed")))
    reranker.export(tmp_path / "rerank")
    assert_same_scores(reference, reranker, library.CrossEncoder(str(tmp_path / "rerank")))


def test_the_losses(reference, library):
    from sentence_transformers.sentence_transformer import losses

    vectors, scores = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32), [1, 5, 2, 2, 0, 3.5]
    triplets = [Query(f"a{i}", positives=(f"p{i}",), negatives=(f"n{i}",)) for i in range(4)]
    scored = [TextRecord("a", "b", score) for score in scores]
    for records, loss in ((triplets, losses.MultipleNegativesRankingLoss), (scored, losses.CoSENTLoss)):
        task = Embedding.for_training(records, toy_tokenizer("bpe"), {"max_length": 16})
        ours = task.objective(None).joint_loss(
            vectors, task.encode(records, True).examples.labels, np.ones(12, bool)
        )
        columns = list(reference.torch.tensor(vectors).reshape(len(records), -1, 5).unbind(1))
        theirs = loss([None]).compute_loss_from_embeddings(columns, reference.torch.tensor(scores))
        assert float(ours) == pytest.approx(float(theirs), rel=1e-5)


@pytest.mark.large
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_published_vectors(reference, library, name):
    ours, theirs = bert_jax.load(name, "float32"), library.SentenceTransformer(name)
    for prompt in (None, "query: "):
        print(name, reference.assert_close(ours.embed(INPUTS, prompt), theirs.encode(INPUTS, prompt=prompt)))


@pytest.mark.large
def test_published_scores(reference, library):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    print(name, assert_same_scores(reference, bert_jax.load(name, "float32"), library.CrossEncoder(name)))
