"""Our weights' names beside those in transformers: one table for loading and for export."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

# The last part of each class's name in transformers.
ARCHITECTURES = {
    "classify": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "qa": "ForQuestionAnswering",
    "choice": "ForMultipleChoice",
    "mlm": "ForMaskedLM",
    "rtd": "ForPreTraining",
    "": "Model",
}

# "^" stands for the family's prefix and "#" for a layer's number. Commas part modules that the other
# side holds as one.
_BERT_ENCODER = {
    "encoder/embeddings/tokens": "^embeddings.word_embeddings.weight",
    "encoder/embeddings/positions": "^embeddings.position_embeddings.weight",
    "encoder/embeddings/segments": "^embeddings.token_type_embeddings.weight",
    "encoder/embeddings/norm": "^embeddings.LayerNorm",
    "encoder/layer_#/qkv": ",".join(
        f"^encoder.layer.#.attention.self.{x}" for x in ("query", "key", "value")
    ),
    "encoder/layer_#/attention_out": "^encoder.layer.#.attention.output.dense",
    "encoder/layer_#/attention_norm": "^encoder.layer.#.attention.output.LayerNorm",
    "encoder/layer_#/mlp_in": "^encoder.layer.#.intermediate.dense",
    "encoder/layer_#/mlp_out": "^encoder.layer.#.output.dense",
    "encoder/layer_#/mlp_norm": "^encoder.layer.#.output.LayerNorm",
    "pooler": "^pooler.dense",
    "classifier": "classifier",
}
_TABLES = {
    "bert": _BERT_ENCODER | {"nsp": "cls.seq_relationship"},
    "roberta": _BERT_ENCODER,
    "electra": {
        **_BERT_ENCODER,
        "encoder/embedding_projection": "^embeddings_project",
        "pooler": "sequence_summary.summary",
        "rtd_dense": "discriminator_predictions.dense",
        "rtd_out": "discriminator_predictions.dense_prediction",
    },
    "distilbert": {
        "encoder/embeddings/tokens": "^embeddings.word_embeddings.weight",
        "encoder/embeddings/positions": "^embeddings.position_embeddings.weight",
        "encoder/embeddings/norm": "^embeddings.LayerNorm",
        "encoder/layer_#/qkv": ",".join(f"^transformer.layer.#.attention.{x}_lin" for x in "qkv"),
        "encoder/layer_#/attention_out": "^transformer.layer.#.attention.out_lin",
        "encoder/layer_#/attention_norm": "^transformer.layer.#.sa_layer_norm",
        "encoder/layer_#/mlp_in": "^transformer.layer.#.ffn.lin1",
        "encoder/layer_#/mlp_out": "^transformer.layer.#.ffn.lin2",
        "encoder/layer_#/mlp_norm": "^transformer.layer.#.output_layer_norm",
        "pooler": "pre_classifier",
        "classifier": "classifier",
    },
    "modernbert": {
        "encoder/embeddings/tokens": "^embeddings.tok_embeddings.weight",
        "encoder/embeddings/norm": "^embeddings.norm",
        "encoder/layer_#/attention_norm": "^layers.#.attn_norm",
        "encoder/layer_#/qkv": "^layers.#.attn.Wqkv",
        "encoder/layer_#/attention_out": "^layers.#.attn.Wo",
        "encoder/layer_#/mlp_norm": "^layers.#.mlp_norm",
        "encoder/layer_#/mlp_in,encoder/layer_#/mlp_gate": "^layers.#.mlp.Wi",
        "encoder/layer_#/mlp_out": "^layers.#.mlp.Wo",
        "encoder/final_norm": "^final_norm",
        "classifier": "classifier",
    },
}
_MLM_PARTS = "transform/dense", "transform/norm", "decoder", "decoder_bias"
_MLM_HEADS = {  # what the parts' names share, and the rest of each
    "bert": ("cls.predictions.", "transform.dense", "transform.LayerNorm", "decoder.weight", "bias"),
    "roberta": ("lm_head.", "dense", "layer_norm", "decoder.weight", "bias"),
    "electra": ("generator_", "predictions.dense", "predictions.LayerNorm", "lm_head.weight", "lm_head.bias"),
    "distilbert": ("vocab_", "transform", "layer_norm", "projector.weight", "projector.bias"),
    "modernbert": ("", "head.dense", "head.norm", "decoder.weight", "decoder.bias"),
}
_LEAVES = (("", ""), ("/kernel", ".weight"), ("/scale", ".weight"), ("/bias", ".bias"))


class Link(NamedTuple):
    """Weights that hold the same numbers, once each side's are joined along their outputs."""

    ours: tuple[str, ...]
    theirs: tuple[str, ...]

    @property
    def transposed(self) -> bool:
        """Our kernels are [inputs, outputs] and theirs [outputs, inputs]."""
        return self.ours[0].endswith("/kernel")

    def their_shape(self, our_shape: tuple[int, ...]) -> tuple[int, ...]:
        outputs, *rest = our_shape[::-1] if self.transposed else our_shape
        return (outputs * len(self.ours) // len(self.theirs), *rest)

    def to_ours(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        # Views: JAX transposes on the way to the device, several times faster than NumPy would.
        return {name: x.T if self.transposed else x for name, x in _regroup(arrays, self.ours).items()}

    def to_theirs(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        parts = _regroup([x.T if self.transposed else x for x in arrays], self.theirs)
        return {name: np.ascontiguousarray(x) for name, x in parts.items()}


def _regroup(arrays: list[np.ndarray], names: tuple[str, ...]) -> dict[str, np.ndarray]:
    joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    return dict(zip(names, np.split(joined, len(names)), strict=True))


def modules(family: str, task: str, has_module: Callable[[str], object]) -> dict[str, str]:
    """The table for the class that does `task`, a key of `ARCHITECTURES`. A bare encoder has no prefix."""
    family = family.removeprefix("xlm-")
    prefix, (shared, *parts) = "model." if family == "modernbert" else f"{family}.", _MLM_HEADS[family]
    table = _TABLES[family] | {ours: shared + x for ours, x in zip(_MLM_PARTS, parts, strict=True)}
    if task == "qa" and family != "modernbert":
        table["classifier"] = "qa_outputs"
    if task == "classify" and family in ("roberta", "electra"):
        table |= {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}
    return {ours: theirs.replace("^", prefix * bool(has_module(prefix))) for ours, theirs in table.items()}


def links(table: dict[str, str], names: Iterable[str], num_layers: int) -> list[Link]:
    """The links for those of our weights' `names` that the table knows."""
    wanted, found = set(names), []
    for ours, theirs in table.items():
        for layer in map(str, range(num_layers if "#" in ours else 1)):
            for our_leaf, their_leaf in _LEAVES:
                link = Link(
                    tuple(module + our_leaf for module in ours.replace("#", layer).split(",")),
                    tuple(module + their_leaf for module in theirs.replace("#", layer).split(",")),
                )
                if link.ours[0] in wanted:
                    found.append(link)
    return found


def decoder_own_bias(table: dict[str, str]) -> str:
    """BERT and RoBERTa hold the decoder's bias under this second name too, which rules when untied."""
    return table["decoder"].replace(".weight", ".bias")
