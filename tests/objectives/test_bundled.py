import ast
import json
from pathlib import Path

import numpy as np
import pytest

import bert_jax
from bert_jax.data.formats import Format
from bert_jax.data.randomness import address, stream
from bert_jax.errors import UserError
from bert_jax.objectives.sentence_order import swap_half
from bert_jax.tokenization import Template
from tests.corpora import TINY_RUN, part_of, random_documents

FOLDER = Path(bert_jax.__file__).parent / "objectives"
RUN = TINY_RUN | {
    "tokenizer.kind": "wordpiece",
    "train.steps": 60,
    "train.learning_rate": 1e-2,
    "model.num_layers": 1,
    "train.log_every": 1,
}


@pytest.mark.parametrize("name", ["sentence_order", "electra", "distillation"])
def test_each_is_a_short_file_of_public_names(name, manual):
    source, public = (FOLDER / f"{name}.py").read_text(), manual.partition("## Public names")[2]
    assert len(source.splitlines()) <= 80
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bert_jax."):
            for used in (node.module.removeprefix("bert_jax."), *(alias.name for alias in node.names)):
                assert f"`{used}`" in public


@pytest.mark.parametrize("template", [Template((1,), (2,), (2,), 1), Template((0,), (2, 2), (2,), 0)])
def test_the_label_says_which_pairs_were_swapped_and_their_form_does_not(template):
    part = part_of([each for each in random_documents(0, 400) if len(each) > 1])
    layout = Format(part, "consecutive-pair", 64, template)
    pairs = layout.examples(np.concatenate(list(layout.index())))
    swapped = swap_half(pairs, address(stream("test"), np.arange(len(pairs))), template)
    assert pairs.lengths.max() <= 64 and np.array_equal(swapped.lengths, pairs.lengths)
    assert swapped.labels.mean() == pytest.approx(0.5, abs=0.04)

    # A token's id is its offset in the corpus, plus 100.
    first, second = (
        np.array(
            [
                (each[each >= 100][[0, cut - 1]] if side else each[each >= 100][[cut, -1]]) - 100
                for each in np.split(swapped.tokens, swapped.bounds[1:-1])
                for cut in [np.argmax(each == 2) - 1]
            ]
        )
        for side in (True, False)
    )
    assert np.array_equal(first[:, 0] > second[:, 0], swapped.labels)
    assert np.isin(np.r_[first[:, 0], second[:, 0]], part.sentence_starts).mean() > 0.995  # but for lone ones
    assert np.array_equal(*(part.document_starts.searchsorted(x[:, 0], "right") for x in (first, second)))
    ends_whole = np.isin(first[:, 1] + 1, part.sentence_starts)
    assert abs(np.corrcoef(ends_whole, swapped.labels)[0, 1]) < 0.06


def test_sentence_order_is_learnt_where_the_text_shows_it(tmp_path):
    rng, corpus = np.random.default_rng(0), tmp_path / "days.jsonl"
    days = (
        f"We woke {'up ' * rng.integers(1, 5)}at {x}. They slept {'on ' * rng.integers(1, 5)}well."
        for x in range(300)
    )
    corpus.write_text("".join(json.dumps({"text": day}) + "\n" for day in days))
    settings = RUN | {"objective": "sentence-order", "data.heldout_fraction": 0.2}
    with pytest.raises(UserError, match="consecutive-pair"):
        bert_jax.pretrain(corpus, "bert-tiny", tmp_path / "run", settings=settings)
    settings |= {
        "data.format": "consecutive-pair",
        "nsp": False,
        "train.steps": 300,
        "train.learning_rate": 3e-3,
        "model.init_std": 0.2,
    }
    assert bert_jax.pretrain(corpus, "bert-tiny", tmp_path / "run", settings=settings)["sop_accuracy"] > 0.9


def test_electra_learns_and_saves_only_the_discriminator(corpus, tmp_path):
    settings = RUN | {"objective": "electra", "train.steps": 150}
    metrics = bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path, settings=settings)
    share = metrics["original_share"]
    assert metrics["rtd_loss"] < -share * np.log(share) - (1 - share) * np.log(1 - share) - 0.02
    assert set(bert_jax.load(tmp_path).params) == {"encoder", "rtd_dense", "rtd_out"}


def test_a_student_follows_its_teacher_whose_weights_are_part_of_its_identity(corpus, tmp_path):
    teacher, student = tmp_path / "teacher", tmp_path / "student"
    taught = bert_jax.pretrain(corpus, "modernbert-tiny", teacher, settings=RUN)
    settings = RUN | {"objective": "distillation", "teacher": teacher, "options.soft_share": 1, "seed": 1}
    with pytest.raises(UserError, match="another tokenizer"):
        bert_jax.pretrain(
            corpus, "bert-tiny", student, settings=settings | {"tokenizer.vocab_size": 60, "nsp": False}
        )
    settings["tokenizer.kind"] = teacher
    metrics = bert_jax.pretrain(corpus, "modernbert-tiny", student, settings=settings)
    first = json.loads((student / "metrics.jsonl").read_text().splitlines()[0])
    # It never sees a label, so all that it knows comes from the teacher.
    assert metrics["teacher_loss"] < first["train/teacher_loss"] / 4
    assert metrics["mlm_loss"] < (taught["mlm_loss"] + first["train/mlm_loss"]) / 2

    bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path / "other", settings=RUN | {"train.steps": 2})
    with pytest.raises(UserError, match="holds another run"):
        bert_jax.pretrain(
            corpus, "modernbert-tiny", student, settings=settings | {"teacher": tmp_path / "other"}
        )


@pytest.fixture(scope="module")
def teacher(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("teacher")
    bert_jax.pretrain(corpus, "modernbert-tiny", out, settings=RUN | {"train.steps": 2})
    return out


@pytest.mark.system
@pytest.mark.parametrize("objective", ["electra", "distillation"])
def test_the_way_that_a_step_is_split_changes_no_loss(corpus, teacher, tmp_path, objective):
    settings = RUN | {"objective": objective, "nsp": False, "train.steps": 3, "tokenizer.kind": teacher}
    settings |= {"teacher": teacher} if objective == "distillation" else {}
    ways = [
        {"train.shard": True},
        {"train.parallel": "pmap", "train.remat": True, "train.packing": False},
        {"precision": "bfloat16"},
    ]
    first, second, rounded = (
        {
            name: value
            for name, value in bert_jax.pretrain(
                corpus, "bert-tiny", tmp_path / str(i), settings=settings | way
            ).items()
            if name.endswith("_loss")
        }
        for i, way in enumerate(ways)
    )
    assert len(first) >= 6 and second == pytest.approx(first, rel=1e-3, abs=1e-5)
    assert rounded == pytest.approx(first, rel=0.03, abs=1e-3)


def test_a_discriminator_is_exported_and_scores_each_token(corpus, tmp_path):
    settings = RUN | {"objective": "electra", "nsp": False, "train.steps": 2, "model.embedding_size": 8}
    bert_jax.pretrain(corpus, "bert-tiny", tmp_path / "run", settings=settings)
    bert_jax.load(tmp_path / "run").export(tmp_path / "out")
    ours, exported = (bert_jax.load(tmp_path / x, "float32").encode(["the cat"]) for x in ("run", "out"))
    assert ours.rtd_logits.shape == ours.last_hidden_state.shape[:2]
    np.testing.assert_array_equal(ours.rtd_logits, exported.rtd_logits)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "electra", "options.rtd_wieght": 1}, "Did you mean 'rtd_weight'"),
        ({"objective": "electra", "options.generator_width": 0}, "must be above 0"),
        ({"objective": "electra", "nsp": True, "data.format": "segment-pair"}, "Set nsp=false"),
        ({"options.temperature": 1}, "MaskedLM has no options"),
        ({"objective": "distillation"}, "Distillation needs a teacher"),
        ({"teacher": True}, "takes no teacher"),
        ({"objective": "distillation", "teacher": True, "options.temperature": 0}, "must be above 0"),
    ],
)
def test_wrong_settings_are_refused(corpus, teacher, tmp_path, settings, message):
    settings = (
        RUN | settings | {"tokenizer.kind": teacher} | ({"teacher": teacher} if "teacher" in settings else {})
    )
    with pytest.raises(UserError, match=message):
        bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_a_left_to_right_model_is_no_teacher(corpus, tmp_path):
    teacher, causal = (
        tmp_path / "teacher",
        {"objective": "next-token", "model.causal": True, "train.steps": 1},
    )
    bert_jax.pretrain(corpus, "modernbert-tiny", teacher, settings=RUN | causal)
    settings = RUN | {"objective": "distillation", "teacher": teacher, "tokenizer.kind": teacher}
    with pytest.raises(UserError, match="a masked language model"):
        bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path / "run", settings=settings)
