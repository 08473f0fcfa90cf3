"""Helpers for comparing with transformers. Nothing here imports it until a test asks."""

import functools
import itertools
import shutil
from typing import NamedTuple

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

from bert_jax.hub.load import load_model
from bert_jax.models.model import Transformer
from tests.hub.toys import toy_tokenizer

TOLERANCE = 1e-4
TEXTS = [
    "The capital of France is Paris.",
    "Café déjà vu: naïve Ångström 😀👍🏽",
    "東京は首都です。Привет, мир! مرحبا नमस्ते 한국",
    "ok",
]
PAIRS = [("Who wrote it?", "Zoë wrote it in  Köln 🎉"), ("Где?", "在北京")]


class Errors(NamedTuple):
    overall: float  # the difference's norm over the reference's
    peak: float  # the largest difference over the reference's largest magnitude

    def __str__(self):
        return f"relative error {self.overall:.1e}, at its peak {self.peak:.1e}"


class Reference:
    """Makes and opens models in transformers, and compares ours with them."""

    def __init__(self, folders):
        self.torch = pytest.importorskip("torch")
        self.transformers = pytest.importorskip("transformers")
        self.folders = folders

    def open(self, source, auto_class="AutoModelForMaskedLM"):
        """The model and tokenizer in a folder. A weight that transformers has to make up fails the test."""
        model, report = getattr(self.transformers, auto_class).from_pretrained(
            source, dtype=self.torch.float32, attn_implementation="eager", output_loading_info=True
        )
        assert not report["missing_keys"] and not report["mismatched_keys"]
        return model.eval(), self.transformers.AutoTokenizer.from_pretrained(source)

    def random_model(self, class_name, **fields):
        """A toy of the class, dropout off and every weight random, and the folder that it is saved in."""
        model_class, tokenizer = getattr(self.transformers, class_name), toy_tokenizer("bpe")
        config = {"vocab_size": tokenizer.vocab_size, "max_position_embeddings": 96}
        config |= {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
        config |= {"hidden_dim" if class_name.startswith("Distil") else "intermediate_size": 24}
        config |= {
            f"{role}_token_id": 1 if role == "pad" else 0 for role in ("pad", "bos", "eos", "cls", "sep")
        }
        if class_name.startswith("Modern"):
            config |= {"local_attention": 4, "global_rope_theta": 300.0, "local_rope_theta": 20.0}
        if class_name.startswith("Electra"):
            config["embedding_size"] = 8
        model = model_class(model_class.config_class(**config | fields, attn_implementation="eager")).eval()
        generator = self.torch.Generator().manual_seed(0)
        for name, weight in model.named_parameters():
            is_scale = weight.ndim == 1 and name.endswith("weight")
            weight.data.normal_(float(is_scale), 0.3, generator=generator)
        folder = self.folders.mktemp(class_name)
        model.save_pretrained(folder)
        tokenizer.save(folder, segment_ids=hasattr(model.config, "type_vocab_size"))
        return model, folder

    def as_params(self, tensors, folder):
        """Gradients or weights of the model saved in `folder`, by PyTorch's names, laid out as ours are."""
        copy = shutil.copytree(folder, self.folders.mktemp("params"), dirs_exist_ok=True)
        save_file({name: x.detach().numpy() for name, x in tensors.items()}, copy / "model.safetensors")
        return load_model(str(copy)).params

    def tensors(self, batch):
        return {name: self.torch.as_tensor(x, dtype=self.torch.long) for name, x in batch.items()}

    def run(self, model, batch, **options):
        """A multiple-choice model gets each row as a question with one choice."""
        tensors = self.tensors(batch)
        if type(model).__name__.endswith("MultipleChoice"):
            tensors = {name: x[:, None] for name, x in tensors.items()}
        return model(**tensors, **options)

    @staticmethod
    def apply(bundle, batch, **options):
        model = Transformer(bundle.spec, bundle.heads)
        return jax.jit(functools.partial(model.apply, **options))({"params": bundle.params}, **batch)

    @staticmethod
    def tokenize(bundle, their_tokenizer, texts=TEXTS, pairs=PAIRS):
        """One padded batch from their tokenizer, once ours has given the same ids."""
        batch = dict(their_tokenizer([*texts, *pairs], padding=True, return_tensors="np"))
        template = bundle.tokenizer.template
        for row, parts in enumerate([*([text] for text in texts), *pairs]):
            ids, bounds, _ = bundle.tokenizer.encode(parts, parse_special=True)
            first, *second = (ids[start:end].tolist() for start, end in itertools.pairwise(bounds))
            head = [*template.prefix, *first, *(template.middle if second else template.suffix)]
            tail = [*second[0], *template.suffix] if second else []
            real = batch["attention_mask"][row] > 0
            assert batch["input_ids"][row][real].tolist() == head + tail
            if bundle.spec.segment_vocab_size > 1:
                segments = [0] * len(head) + [template.second_segment] * len(tail)
                assert batch["token_type_ids"][row][real].tolist() == segments
        return batch

    def their_outputs(self, outputs):
        """A class's outputs, under the names of our `Outputs`."""
        if "prediction_logits" in outputs:
            return {"mlm_logits": outputs.prediction_logits, "nsp_logits": outputs.seq_relationship_logits}
        if "start_logits" in outputs:
            return {"logits": self.torch.stack([outputs.start_logits, outputs.end_logits], -1)}
        if type(outputs).__name__ == "ElectraForPreTrainingOutput":
            return {"rtd_logits": outputs.logits}
        if "logits" in outputs:
            return {"mlm_logits" if type(outputs).__name__ == "MaskedLMOutput" else "logits": outputs.logits}
        pooled = {"pooled": outputs.pooler_output} if "pooler_output" in outputs else {}
        return {"last_hidden_state": outputs.last_hidden_state, **pooled}

    def compare(self, bundle, model, batch, peak_tolerance=None):
        """Checks the last hidden state and the heads' outputs, padding aside. Returns the worst errors."""
        ours, real, errors = self.apply(bundle, batch), batch["attention_mask"] > 0, []
        with self.torch.no_grad():
            theirs = self.run(model, batch, output_hidden_states=True)
        for name, y in ({"last_hidden_state": theirs.hidden_states[-1]} | self.their_outputs(theirs)).items():
            rows = real if y.ndim == 3 or name == "rtd_logits" else ...
            x, y = np.asarray(getattr(ours, name))[rows], y.numpy()[rows]
            errors.append(self.assert_close(x, y, name=name, peak_tolerance=peak_tolerance))
        return Errors(*np.max(errors, axis=0))

    @staticmethod
    def assert_close(ours, theirs, tolerance=TOLERANCE, name="outputs", peak_tolerance=None):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape, name
        errors = Errors(
            *(
                np.linalg.norm((ours - theirs).ravel(), p) / np.linalg.norm(theirs.ravel(), p)
                for p in (2, np.inf)
            )
        )
        assert errors.overall < tolerance and errors.peak < (peak_tolerance or tolerance), f"{name}: {errors}"
        return errors

    def assert_params_close(self, ours, theirs, tolerance=TOLERANCE):
        ours, theirs = flatten_dict(ours, sep="/"), flatten_dict(theirs, sep="/")
        assert ours.keys() == theirs.keys()
        for name in ours:
            self.assert_close(ours[name], theirs[name], tolerance, name)

    def assert_exported(self, bundle, folder, auto_class="AutoModelForMaskedLM"):
        """The export of `bundle` in `folder` gives its ids and outputs. Returns their model."""
        model, tokenizer = self.open(folder, auto_class)
        self.compare(bundle, model, self.tokenize(bundle, tokenizer))
        return model


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    return Reference(tmp_path_factory)


@pytest.fixture
def random_batch():
    """Makes three padded rows of ordinary tokens for a bundle."""

    def make(bundle, seed=0):
        random = np.random.default_rng(seed)
        real = np.arange(12) < np.array([[12], [7], [3]])
        ids = random.integers(5, bundle.spec.vocab_size, real.shape)
        batch = {
            "input_ids": np.where(real, ids, bundle.tokenizer.pad_id),
            "attention_mask": real.astype(int),
        }
        if bundle.spec.segment_vocab_size > 1:
            batch["token_type_ids"] = random.integers(0, 2, real.shape)
        return batch

    return make
