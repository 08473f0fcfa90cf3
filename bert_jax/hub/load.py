"""Opens a model: one of ours, or a checkpoint in the format of transformers."""

import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.backend import Params
from bert_jax.config.references import blaming as blaming_pieces
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.errors import UserError
from bert_jax.hub import names
from bert_jax.hub.checkpoint import Checkpoint
from bert_jax.hub.families import Config, family_of, head_activation, read_spec
from bert_jax.hub.folder import CONFIG, OWN_SETTINGS, blaming, is_ours, named_pieces, read_config, read_object
from bert_jax.hub.locate import locate
from bert_jax.hub.sentence import SentenceFiles
from bert_jax.models.bundle import Bundle, load_bundle
from bert_jax.models.initialization import param_shapes
from bert_jax.models.model import Transformer

logger = logging.getLogger(__name__)

_CLASSIFIERS = {"classify": "example", "choice": "example", "tag": "token", "qa": "token"}


def load_model(name: str, code: Iterable[str | Path] = ()) -> Bundle:
    """The model for a hub name, a model's folder or a run's folder."""
    return read_model(locate(name), name, code)


def read_model(folder: Path, name: str, code: Iterable[str | Path] = ()) -> Bundle:
    """The model in a folder that `locate` gave for `name`."""
    config = read_config(folder)
    pieces = named_pieces(name, config, code)
    bundle = _load_ours(folder, pieces) if is_ours(config) else _load_published(name, folder, config)
    if bundle.tokenizer.vocab_size > bundle.spec.vocab_size:
        raise UserError(
            f"{folder}: the tokenizer has {bundle.tokenizer.vocab_size:,} ids, but the model has embeddings "
            f"for {bundle.spec.vocab_size:,}. Use the tokenizer that the model was trained with."
        )
    return bundle


def _load_ours(folder: Path, pieces: dict[str, str]) -> Bundle:
    try:
        bundle = load_bundle(folder, pieces)
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / CONFIG} has a missing or unknown field ({error}). Restore it.") from None
    found = {name: weight.shape for name, weight in flatten_dict(bundle.params, sep="/").items()}
    with blaming_pieces(*pieces.values()):
        expected = param_shapes(Transformer(bundle.spec, bundle.heads))
    for name, _ in sorted(found.items() ^ expected.items()):
        raise UserError(
            f"{folder}: the weight {name} is {found.get(name, 'missing')}, but {CONFIG} implies "
            f"{expected.get(name, 'none')}. Check that they belong together."
        )
    return bundle


def _load_published(name: str, folder: Path, config: Config) -> Bundle:
    with blaming(folder):
        sentence = SentenceFiles(folder)
    tokenizer, checkpoint = sentence.tokenizer(), Checkpoint(folder)
    if not (config.get("model_type") or config.get("architectures")) and checkpoint.has_module("roberta"):
        config = config | {"model_type": "roberta"}
    with blaming(folder):
        family = family_of(config)
        task = "" if sentence.embeds else _find_task(config, checkpoint, family)
        table = names.modules(family, task, checkpoint.has_module)
        spec, heads = read_spec(config, task), _find_heads(task, checkpoint, table)
        if (heads.mlm or (task and spec.head == "transform")) and head_activation(config) != spec.activation:
            raise UserError(
                f"The head's activation is {head_activation(config)} and the encoder's is {spec.activation}, "
                "which is not supported. Choose a model in which they are the same."
            )
        spec = _resolve_ties(spec, heads, checkpoint, table)
        params = _read_params(spec, heads, checkpoint, table, config.get("decoder_bias", True))
        task = {"classify": _sequence_task(config, heads.num_outputs), "rtd": ""}.get(task, task)
        named = task in ("classify", "multilabel", "tag") or (task == "regress" and heads.num_outputs > 1)
        labels = _read_labels(config, heads.num_outputs) if named else ()
        bundle = Bundle(spec, heads, params, tokenizer, task, labels, _read_settings(folder, spec))
        bundle = sentence.complete(bundle, config)
        bundle.settings.update({x: config[key] for x in OWN_SETTINGS if (key := f"bert_jax_{x}") in config})
    if checkpoint.unused:
        unused = sorted(checkpoint.unused)
        listing = ", ".join(unused[:8]) + (f" and {len(unused) - 8} more" if len(unused) > 8 else "")
        logger.warning("%s has weights that its architecture does not use: %s", name, listing)
    return bundle


def _find_task(config: Config, checkpoint: Checkpoint, family: str) -> str:
    """A key of `names.ARCHITECTURES`."""
    architecture = str(next(iter(config.get("architectures") or []), ""))
    for task in _CLASSIFIERS:
        if architecture.endswith(names.ARCHITECTURES[task].removeprefix("For")):
            return task
    if not architecture:
        if checkpoint.has_module("qa_outputs"):
            return "qa"
        if checkpoint.has_module("classifier"):
            # A tagger's head and a text classifier's can have the same names and shapes.
            raise UserError(
                f'{CONFIG} does not say what the classifier is for. Add "architectures", such as '
                '["BertForSequenceClassification"] or ["BertForTokenClassification"].'
            )
    if checkpoint.has_module("discriminator_predictions") and not architecture.endswith("MaskedLM"):
        return "rtd"
    table = names.modules(family, "mlm", checkpoint.has_module)
    decoder = table["decoder_bias"] in checkpoint or table["decoder"] in checkpoint
    return "mlm" if decoder or checkpoint.has_module(table["transform/dense"]) else ""


def _find_heads(task: str, checkpoint: Checkpoint, table: dict[str, str]) -> HeadSpec:
    def has(module: str) -> bool:
        return module in table and checkpoint.has_module(table[module])

    if task not in _CLASSIFIERS:
        nsp = has("nsp") and has("pooler")
        return HeadSpec(mlm=task == "mlm", nsp=nsp, rtd=task == "rtd", pooler=has("pooler") and not nsp)
    outputs = {"qa": 2, "choice": 1}.get(task) or checkpoint.shape(table["classifier"] + ".weight")[0]
    if _CLASSIFIERS[task] == "example":
        return HeadSpec(classifier="example", num_outputs=outputs)
    return HeadSpec(classifier="token", num_outputs=outputs, pooler=has("pooler"))


def _resolve_ties(
    spec: EncoderSpec, heads: HeadSpec, checkpoint: Checkpoint, table: dict[str, str]
) -> EncoderSpec:
    """As in transformers, a stored decoder unlike the embeddings is untied, whatever the config says."""
    if not heads.mlm:
        return spec
    tokens, decoder = table["encoder/embeddings/tokens"], table["decoder"]
    if spec.tie_embeddings and tokens not in checkpoint:
        checkpoint.alias(tokens, decoder)
    elif spec.tie_embeddings and decoder in checkpoint:
        shape = (spec.vocab_size, spec.embedding_width)
        tied = np.array_equal(checkpoint.read(tokens, shape), checkpoint.read(decoder, shape))
        spec = dataclasses.replace(spec, tie_embeddings=tied)
    checkpoint.alias(table["decoder_bias"], names.decoder_own_bias(table))
    return spec


def _read_params(
    spec: EncoderSpec, heads: HeadSpec, checkpoint: Checkpoint, table: dict[str, str], decoder_bias: bool
) -> Params:
    shapes, weights = dict(param_shapes(Transformer(spec, heads))), {}
    if heads.mlm and not decoder_bias:
        weights["decoder_bias"] = np.zeros(shapes.pop("decoder_bias"), np.float32)
    for link in names.links(table, shapes, spec.num_layers):
        shape = link.their_shape(shapes[link.ours[0]])
        weights |= link.to_ours([checkpoint.read(name, shape) for name in link.theirs])
    return unflatten_dict(weights, sep="/")


def _sequence_task(config: Config, outputs: int) -> str:
    if config.get("problem_type") == "multi_label_classification":
        return "multilabel"
    return "regress" if config.get("problem_type") == "regression" or outputs == 1 else "classify"


def _read_labels(config: Config, count: int) -> tuple[str, ...]:
    by_id = config.get("id2label") or {str(i): label for label, i in (config.get("label2id") or {}).items()}
    if not by_id:
        return tuple(f"LABEL_{index}" for index in range(count))
    if set(by_id) != set(map(str, range(count))):
        raise UserError(f'"id2label" in {CONFIG} must name the classifier\'s outputs, 0 to {count - 1}.')
    return tuple(str(by_id[str(index)]) for index in range(count))


def _read_settings(folder: Path, spec: EncoderSpec) -> dict[str, int]:
    limit = read_object(folder / "tokenizer_config.json").get("model_max_length")
    return {"max_length": limit} if isinstance(limit, int) and 0 < limit < spec.max_positions else {}
