"""Writes a model as a folder that transformers loads, and sentence-transformers if it embeds or reranks."""

import logging
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict

from bert_jax import storage
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.errors import UserError, naming_a_full_disk
from bert_jax.hub import names
from bert_jax.hub.families import FAMILIES, ROBERTAS, read_spec, write_config
from bert_jax.hub.folder import CONFIG, INDEX, OWN_SETTINGS, WEIGHTS, sentence_files
from bert_jax.hub.sentence_export import SENTENCE_SETTINGS, activation_field, write_sentence_files
from bert_jax.models.bundle import EXTRA_FILES, Bundle, save_bundle
from bert_jax.models.encoder import sinusoids
from bert_jax.models.initialization import param_shapes
from bert_jax.models.model import Transformer
from bert_jax.outputs import mark_as_ours, refuse_overwrite
from bert_jax.tensor_files import save_tensors
from bert_jax.tokenization import TOKENIZER_FILES

logger = logging.getLogger(__name__)

_CARD = "README.md"
_PROBLEM_TYPES = {
    "classify": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regress": "regression",
}
# Switches that leave the outputs as they are, or that zeros in the exported weights stand in for.
_HARMLESS = {"init", "dropout", "head_dropout", "position_offset", "segment_vocab_size"}
_HARMLESS |= {"norm_bias", "attention_bias", "mlp_bias", "head_bias"}
_HARMLESS |= {"rope_theta", "local_rope_theta"}  # they differ only without rotary positions on one side


def save(bundle: Bundle, folder: str | Path, overwrite: bool = False) -> None:
    """In our own format, which holds any model."""
    folder = _available(folder, overwrite)
    with naming_a_full_disk(folder), storage.drafting(folder) as draft:
        save_bundle(bundle, draft)
        _publish(draft, folder.resolve())
    mark_as_ours(folder)


def _available(name: str | Path, overwrite: bool) -> Path:
    folder = Path(name).expanduser()
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} already exists and is not a folder. Choose another name.")
    refuse_overwrite(folder, overwrite)
    return folder


def export(bundle: Bundle, folder: str | Path, overwrite: bool = False, card: str | None = None) -> None:
    """Writes the whole model or nothing. In a folder that is in use, only a model's files are replaced."""
    folder = _available(folder, overwrite)
    if own := next(iter(bundle.spec.own_pieces), None):
        raise UserError(
            f"transformers has no equivalent of your own model.{own}. bert_jax itself loads the model."
        )
    if bundle.heads.features:
        raise UserError(
            f"transformers has no head on frozen features (heads.features={bundle.heads.features}). "
            "Export the model that it was trained on, or fine-tune without --freeze."
        )
    family = _choose_family(bundle)
    heads = _kept_heads(bundle, family)
    task = _task(heads, bundle.task)
    config = write_config(bundle.spec, family, bundle.tokenizer.pad_id)
    weights = _their_weights(bundle, Transformer(read_spec(config), heads), family, task)
    architecture = "ForPreTraining" if heads.nsp else names.ARCHITECTURES[task]
    config |= {"architectures": [FAMILIES[family] + architecture], "dtype": "float32"}
    config |= {f"{x}_token_id": bundle.tokenizer.cls_id for x in ("bos", "cls")}
    config |= {f"{x}_token_id": bundle.tokenizer.sep_id for x in ("eos", "sep")}
    if task in ("classify", "tag"):
        labels = bundle.labels or [f"LABEL_{index}" for index in range(heads.num_outputs)]
        config |= {"id2label": dict(enumerate(labels)), "label2id": {x: i for i, x in enumerate(labels)}}
        config |= {"problem_type": _PROBLEM_TYPES[bundle.task]} if bundle.task in _PROBLEM_TYPES else {}
    if bundle.task == "rerank":
        config["sentence_transformers"] = activation_field(bundle)
    config |= {f"bert_jax_{name}": bundle.settings[name] for name in OWN_SETTINGS if name in bundle.settings}
    if lost := sorted(bundle.settings.keys() - {"max_length", "pairs", *OWN_SETTINGS, *SENTENCE_SETTINGS}):
        logger.warning("transformers has no place for these settings: %s", ", ".join(lost))

    with naming_a_full_disk(folder), storage.drafting(folder) as draft:
        draft.mkdir()
        save_tensors(weights, draft / WEIGHTS, format="pt")
        bundle.tokenizer.for_export(fills_masks=task == "mlm").save(
            draft,
            segment_ids=bundle.spec.segment_vocab_size > 1,
            max_length=bundle.settings.get("max_length") or bundle.spec.max_positions,
        )
        storage.write_json(draft / CONFIG, dict(sorted(config.items())))
        if bundle.heads.embedding or bundle.task == "rerank":
            write_sentence_files(bundle, draft)
        if card and (folder / _CARD).exists() and not _has_our_card(folder):
            logger.warning(f"{folder / _CARD} is yours, so it stays, and no model card is written.")
        elif card:
            (draft / _CARD).write_text(card + _signature(card.encode()), encoding="utf-8")
        _publish(draft, folder.resolve())
    mark_as_ours(folder)


def _publish(draft: Path, folder: Path) -> None:
    if not folder.exists() or not any(folder.iterdir()):
        draft.replace(folder)
        return
    # The config goes first and comes last, so that a mixture of two models never loads.
    found = [path.relative_to(folder).as_posix() for path in (*folder.glob("*"), *folder.glob("*/*"))]
    card = [_CARD] if _has_our_card(folder) else []
    for name in (CONFIG, INDEX, *TOKENIZER_FILES, *EXTRA_FILES, *sentence_files(found), *card):
        (folder / name).unlink(missing_ok=True)
    for path in sorted(filter(Path.is_file, draft.rglob("*")), key=lambda path: path == draft / CONFIG):
        (target := folder / path.relative_to(draft)).parent.mkdir(exist_ok=True)
        path.replace(target)


def _signature(card: bytes) -> str:
    return f"\n<!-- bert_jax {storage.checksum_of(card)} -->\n"


def _has_our_card(folder: Path) -> bool:
    """Once it is edited, it is the user's."""
    content = (folder / _CARD).read_bytes() if (folder / _CARD).is_file() else b""
    card = content.rpartition(b"\n<!--")[0]
    return content == card + _signature(card).encode()


def _task(heads: HeadSpec, task: str) -> str:
    """A key of `names.ARCHITECTURES`."""
    if heads.classifier == "example":
        return "choice" if task == "choice" else "classify"
    if heads.classifier == "token":
        return "qa" if task == "qa" else "tag"
    return "mlm" if heads.mlm else "rtd" if heads.rtd else ""


def _choose_family(bundle: Bundle) -> str:
    """The family that computes the same outputs with the fewest changes."""
    spec, pad_id, task = bundle.spec, bundle.tokenizer.pad_id, _task(bundle.heads, bundle.task)
    candidates = ["bert", "distilbert", "modernbert"]
    if spec.activation == "gelu" or task != "mlm":  # their masked-LM heads have it whatever the config
        candidates.append("electra")
        if pad_id < spec.position_offset:  # RoBERTa's positions start after the pad id
            candidates.insert(0, "xlm-roberta" if bundle.tokenizer.kind == "sentencepiece" else "roberta")

    def misfit(family: str) -> tuple[int, bool, int, list[str]]:
        """Its last item has the switches that would change the outputs."""
        theirs = read_spec(write_config(spec, family, pad_id))
        changed = [name for name, value in vars(spec).items() if value != getattr(theirs, name)]
        blocking = [name for name in changed if _matters(name, spec, theirs, bundle.heads)]
        return len(blocking), task == "rtd" and family != "electra", len(changed), blocking

    family = min(candidates, key=lambda family: misfit(family)[:-1])
    if blocking := misfit(family)[-1]:
        switches = " and ".join(f"model.{name}={getattr(spec, name)}" for name in blocking)
        raise UserError(
            f"transformers has no equivalent of this model: the nearest family, {family}, can't have "
            f"{switches}. Train without that to export; bert_jax itself loads the model as it is."
        )
    return family


def _matters(switch: str, ours: EncoderSpec, theirs: EncoderSpec, heads: HeadSpec) -> bool:
    match switch:
        case "windows":
            return any(ours.window(layer) != theirs.window(layer) for layer in range(ours.num_layers))
        case "positions":  # a fixed table can be written out as a learned one
            return "rotary" in (ours.positions, theirs.positions)
        case "embedding_size":
            return ours.embedding_width != theirs.embedding_width
        case "segment_vocab_size":
            return ours.segment_vocab_size > theirs.segment_vocab_size
        case "pooling":
            return heads.classifier == "example"
        case "head":
            for_tokens = "transform" in (ours.head, theirs.head)
            return heads.classifier == "example" or (heads.classifier == "token" and for_tokens)
    return switch not in _HARMLESS


def _kept_heads(bundle: Bundle, family: str) -> HeadSpec:
    """A class in transformers has one head, apart from BERT's for pretraining."""
    heads, spec = bundle.heads, bundle.spec
    if heads.classifier != "none":
        kept = HeadSpec(classifier=heads.classifier, num_outputs=heads.num_outputs)
    else:
        same_pooler = family in ("bert", *ROBERTAS) and (spec.head, spec.pooling) == ("tanh", "cls")
        nsp = heads.nsp and heads.mlm and same_pooler and family == "bert"
        rtd = heads.rtd and not heads.mlm and family == "electra"
        kept = HeadSpec(mlm=heads.mlm, nsp=nsp, rtd=rtd, pooler=same_pooler and (heads.pooler or heads.nsp))
    for head, title in (("mlm", "masked-LM"), ("nsp", "NSP"), ("rtd", "replaced-token")):
        if getattr(heads, head) and not getattr(kept, head):
            logger.warning("The %s head is left out: this model can't have one in transformers.", title)
    return kept


def _their_weights(bundle: Bundle, target: Transformer, family: str, task: str) -> dict[str, np.ndarray]:
    spec, shapes = bundle.spec, param_shapes(target)
    ours = {name: np.asarray(x, np.float32) for name, x in flatten_dict(bundle.params, sep="/").items()}
    positions = "encoder/embeddings/positions"
    if spec.positions == "learned":
        ours[positions] = ours[positions][spec.position_offset - target.spec.position_offset :]
    elif spec.positions == "sinusoidal":
        table = sinusoids(spec.max_positions, spec.embedding_width)
        ours[positions] = np.pad(table, [(target.spec.position_offset, 0), (0, 0)])
    if added := shapes.keys() - param_shapes(Transformer(spec, bundle.heads)).keys():
        logger.info("%d weights that this model lacks are written as constants.", len(added))
        ours = {name: np.zeros(shapes[name], np.float32) for name in added} | ours

    modules = names.modules(family, task, lambda prefix: task)
    weights: dict[str, np.ndarray] = {}
    for link in names.links(modules, shapes, spec.num_layers):
        weights |= link.to_theirs([ours[name] for name in link.ours])
    if target.heads.mlm and not spec.tie_embeddings:
        weights[names.decoder_own_bias(modules)] = weights[modules["decoder_bias"]]
    return weights
