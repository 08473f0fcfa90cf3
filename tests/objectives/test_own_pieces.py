"""A user's pieces: what they compute, what they get for free, and how broken ones are refused."""

import json
import signal

import jax
import numpy as np
import pytest
from flax import linen as nn
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bert_jax
from bert_jax.backend.attention import TokenLayout
from bert_jax.config.references import load_reference
from bert_jax.config.sections import TrainConfig
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.labelled import Columns
from bert_jax.errors import Interrupted, UserError
from bert_jax.models.initialization import init_params
from bert_jax.models.model import Transformer
from bert_jax.runs.execute import execute_together
from bert_jax.runs.pretrain_plan import plan_pretraining
from bert_jax.training.monitor import Monitor
from bert_jax.training.optimizers import Optimizer
from tests.corpora import TINY_RUN

RUN = TINY_RUN | {
    "tokenizer.kind": "wordpiece",
    "train.steps": 6,
    "train.log_every": 1,
    "train.learning_rate": 1e-3,
    "model.num_layers": 1,
}
MORE = """
class StockMlp(nn.Module):
    spec: EncoderSpec

    @nn.compact
    def __call__(self, x):
        gain = self.param("gain", nn.initializers.constant(0.5), (x.shape[-1],))
        extra = self.param("extra", nn.initializers.zeros, (x.shape[-1], x.shape[-1]))
        return gain * nn.Dense(x.shape[-1])(nn.relu(nn.Dense(self.spec.mlp_size)(x))) + x @ extra


def small_tokens(weights, spec, rng):
    return {"encoder/embeddings/tokens": weights["encoder/embeddings/tokens"] / 10}
"""


@pytest.fixture(scope="module")
def everything(own):
    path = own.with_name("more.py")
    path.write_text(own.read_text() + MORE)
    names = {
        "objective": "SpotTheSwap",
        "model.mlp": "StockMlp",
        "model.attention": "StockAttention",
        "model.norm": "RMSNorm",
        "model.activation": "relu_squared",
        "model.init": "small_tokens",
        "train.schedule": "square_root",
        "heldout.evaluators": "copying",
    }
    return path, RUN | {key: f"{path}:{name}" for key, name in names.items()} | {
        "train.optimizer": "optax:lamb"
    }


@pytest.fixture(scope="module")
def trained(everything, corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, bert_jax.pretrain(corpus, "modernbert-tiny", out, settings=everything[1])


def weights(folder):
    return load_file(folder / "model" / "model.safetensors")


def assert_same_run(folder, reference):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), weights(folder), weights(reference)
    )
    found, expected = (json.loads((x / "result.json").read_text())["metrics"] for x in (folder, reference))
    for name in ("swap_loss", "train_swap_loss", "train_swap_accuracy"):
        assert found[name] == pytest.approx(expected[name], abs=1e-4)


def test_every_metric_reaches_the_log_tensorboard_and_the_table(trained):
    out, metrics = trained
    assert {"mlm_loss", "swap_loss", "swap_accuracy", "copy_accuracy", "train_swap_accuracy"} < metrics.keys()
    assert "train/swap_accuracy" in (out / "metrics.jsonl").read_text()
    assert len(EventAccumulator(str(out)).Reload().Scalars("train/swap_accuracy")) == 6
    assert "swap_accuracy" in bert_jax.table(out).format("json")
    assert not any(name.startswith("swap") for name in weights(out))


@pytest.mark.parametrize(
    "changes",
    [{"train.parallel": "pmap", "train.accumulation": 2}, {"train.packing": False, "train.remat": True}],
)
def test_the_way_that_a_step_is_split_changes_nothing(everything, corpus, trained, tmp_path, changes):
    bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path, settings=everything[1] | changes)
    assert_same_run(tmp_path, trained[0])


def test_runs_train_together(everything, corpus, trained, tmp_path):
    plans = [
        plan_pretraining([corpus], "modernbert-tiny", [everything[1], {"seed": x}], Columns()) for x in (1, 0)
    ]
    results = execute_together([(plan, tmp_path / str(plan.config.seed), "run") for plan in plans], 2)
    assert [result["provenance"]["together"] for result in results] == [2, 2]
    assert_same_run(tmp_path / "0", trained[0])


def test_a_run_resumes_to_the_same_bits(everything, corpus, trained, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="after step 3"):
        patch.setattr(
            Monitor, "show", lambda _, step, *others: step == 2 and signal.raise_signal(signal.SIGTERM)
        )
        bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path, settings=everything[1])
    bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path, settings=everything[1])
    jax.tree.map(np.testing.assert_array_equal, weights(tmp_path), weights(trained[0]))


def test_a_saved_model_runs_only_code_that_is_named(everything, trained, tmp_path):
    marked = tmp_path / "more.py"
    marked.write_text(everything[0].read_text() + f"\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    assert str(everything[0].parent) not in (trained[0] / "model" / "config.json").read_text()
    with pytest.raises(UserError, match=r"--code more\.py"):
        bert_jax.load(trained[0], code=tmp_path / "other.py")
    assert not (tmp_path / "ran").exists()

    model = bert_jax.load(trained[0], "float32", code=marked)
    assert (tmp_path / "ran").exists()
    inputs = model.tokenize(["the cat"])
    inputs["input_ids"][0, 2] = model.tokenizer.mask_id
    inputs = {name: x[:, [0, 1, 2, -1]] for name, x in inputs.items()}
    logits = model.module.apply({"params": model.params}, **inputs).mlm_logits[0, 2]
    assert model.fill_mask("the [MASK]")[0]["score"] == pytest.approx(
        float(jax.nn.softmax(logits).max()), rel=1e-4
    )
    with pytest.raises(UserError, match="no equivalent"):
        model.export(tmp_path / "exported")


def test_a_search_follows_an_edit_of_the_models_code(everything, trained, tmp_path):
    code, found = tmp_path / "more.py", []
    for gain in ("gain", "900 * gain"):
        code.write_text(everything[0].read_text().replace("return gain", f"return {gain}"))
        found.append(bert_jax.load(trained[0], code=code).search("the cat", ["the cat", "the dog"]))
    assert [hits[0]["score"] for hits in found] == pytest.approx([1, 1], abs=1e-4)
    assert found[0][1]["score"] != pytest.approx(found[1][1]["score"], abs=1e-4)


def test_a_process_follows_an_edit_of_an_optimiser_and_of_a_modules_weights(tmp_path):
    path, found = tmp_path / "own.py", []
    for n in (1, 2):
        path.write_text(
            f"import optax\nfrom flax import linen as nn\ndef sgd(rate): return optax.sgd({n} * rate)\n"
            f"def norm(spec, name): return nn.LayerNorm(scale_init=nn.initializers.constant({n}), name=name)"
        )
        params = init_params(Transformer(EncoderSpec(9, 4, 1, 2, 4, norm=f"{path}:norm")), 0)
        assert (params["encoder"]["embeddings"]["norm"]["scale"] == n).all()
        found.append(Optimizer.of(TrainConfig(optimizer=f"{path}:sgd")))
    assert found[0] != found[1] == Optimizer.of(TrainConfig(optimizer=f"{path}:sgd"))


def test_a_teachers_code_is_part_of_its_students(everything, corpus, trained, tmp_path):
    code, codes = tmp_path / "more.py", []
    settings = RUN | {"objective": "distillation", "teacher": trained[0], "code": code}
    for gain in ("gain", "gain", "2 * gain"):
        code.write_text(everything[0].read_text().replace("return gain", f"return {gain}"))
        codes.append(plan_pretraining([corpus], "modernbert-tiny", [settings], Columns()).code)
    assert codes[0] == codes[1] != codes[2]


def test_such_a_model_is_fine_tuned_with_its_code(everything, trained, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("text,label\n" + "".join(f"the {x} {i},{x}\n" for x in ("cat", "dog") for i in range(40)))
    settings = {"train.steps": 40, "train.batch_size": 8, "train.learning_rate": 1e-2, "precision": "float32"}
    with pytest.raises(UserError, match="--code"):
        bert_jax.finetune("classify", trained[0], data, tmp_path / "run", settings=settings)
    settings |= {
        "code": everything[0],
        "train.optimizer": "optax:lion",
        "train.rate_scales.*/embeddings/*": 0.5,
    }
    assert (
        bert_jax.finetune("classify", trained[0], data, tmp_path / "run", settings=settings)["accuracy"] == 1
    )
    assert bert_jax.load(tmp_path / "run", code=everything[0]).predict(["the dog 3"])[0]["label"] == "dog"


def test_parameters_start_as_they_are_declared(everything):
    pieces = {name: everything[1][f"model.{name}"] for name in ("mlp", "init")}
    model = Transformer(EncoderSpec(50, 64, 1, 2, 256, **pieces))
    first, other = (init_params(model, seed)["encoder"] for seed in (0, 1))
    mlp = first["layer_0"]["mlp"]
    assert (mlp["gain"] == 0.5).all() and not mlp["extra"].any()
    assert mlp["Dense_0"]["kernel"].std() == pytest.approx(256**-0.5, rel=0.05)  # LeCun's
    assert not np.array_equal(mlp["Dense_0"]["kernel"], other["layer_0"]["mlp"]["Dense_0"]["kernel"])
    assert np.abs(first["embeddings"]["tokens"]).max() < 0.0041


def test_the_manuals_norm_and_alibi_compute_what_their_papers_say(own):
    spec, x = EncoderSpec(9, 4, 1, 2, norm_eps=1e-6), np.random.default_rng(0).normal(size=(1, 3, 4))
    scale = {"params": {"scale": np.arange(4.0)}}
    found = load_reference(f"{own}:RMSNorm")(spec).apply(scale, x)
    np.testing.assert_allclose(found, nn.RMSNorm(1e-6).apply(scale, x), rtol=1e-5)

    alibi, layout = (
        load_reference(f"{own}:ALiBi")(spec),
        TokenLayout(np.ones((1, 3), int), np.arange(3)[None]),
    )
    zeros = jax.tree.map(np.zeros_like, alibi.init(jax.random.key(0), x, layout))
    _, maps = alibi.apply(zeros, x[0], layout, None, True, method="attend")
    expected = np.exp(-np.outer([2**-4, 2**-8], [0, 1, 2]))
    np.testing.assert_allclose(maps[0, :, 0], expected / expected.sum(1, keepdims=True), rtol=1e-5)


MODULE = "class Piece(nn.Module):\n    spec: object\n    def __call__(self, x, *others):\n        return "
LOSS = "class Piece(MaskedLM):\n    def loss(self, model, batch, key, frozen):\n        return "


@pytest.mark.parametrize(
    ("setting", "source", "message"),
    [
        ("model.mlp", MODULE + "x.missing", r"bad\.py:6: AttributeError"),
        ("model.mlp", MODULE + "x[:, :3]", r"bad\.py:3: Piece gave \(1, 3\) for \(1, 16\)"),
        ("model.mlp", MODULE + "x - x.mean(0)", "depend on others in its batch"),
        ("model.attention", MODULE + "x.cumsum(1)", "depend on others in its batch"),
        ("model.activation", "def Piece(x):\n    return y", r"bad\.py:4: NameError"),
        ("model.init", "def Piece(w, spec, rng):\n    return {'tokens': 0}", r"bad\.py:3: Piece gave tokens"),
        ("train.optimizer", "def Piece(rate):\n    return 1 / 0", r"bad\.py:4: ZeroDivisionError"),
        ("train.schedule", "def Piece(step, steps):\n    return -1", r"bad\.py:3: Piece must give finite"),
        ("heldout.evaluators", "def Piece(heldout):\n    return 3", r"bad\.py:3: Piece must return a dict"),
        ("objective", "def Piece(): pass", r"bad\.py:3: Piece is not an objective"),
        ("objective", LOSS + "{'x': model.states(batch).targets.std()}, {}", r"bad\.py:4: loss must make x"),
        ("objective", LOSS + "batch.target_mean(batch.targets)", r"bad\.py:4: loss must return two dicts"),
    ],
)
def test_a_broken_piece_is_refused_with_its_line(corpus, tmp_path, setting, source, message):
    header = "from flax import linen as nn\nfrom bert_jax.objectives.masked_lm import MaskedLM\n"
    (tmp_path / "bad.py").write_text(header + source)
    with pytest.raises(UserError, match=message):
        settings = RUN | {setting: f"{tmp_path}/bad.py:Piece"}
        bert_jax.pretrain(corpus, "modernbert-tiny", tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()
