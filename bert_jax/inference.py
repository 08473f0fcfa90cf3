"""A loaded model: predict, embed, rerank, search, fill masks, or take its states and weights."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.resident import Weights
from bert_jax.backend.runner import Runner
from bert_jax.config.sections import RERANK_DEPTH, SHORTEST_LENGTH, PrecisionChoice, check_length
from bert_jax.data.examples import NO_TARGET, assemble
from bert_jax.data.labelled import ChoiceRecord, Columns, QuestionRecord, Record, TextRecord
from bert_jax.data.labelled.beir import corpus_of
from bert_jax.data.labelled.conll import words_record
from bert_jax.data.labelled.passages import Passages
from bert_jax.data.shapes import row_length
from bert_jax.errors import UserError
from bert_jax.evaluators.likelihood import Scorer
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Outputs, Transformer
from bert_jax.retrieval import Embedder, Reranker, search
from bert_jax.tasks.base import Prediction, Records, Task, slices, softmax
from bert_jax.tasks.catalogue import TASKS, task_of
from bert_jax.tasks.checks import InputCounts
from bert_jax.tasks.classification import encode_texts
from bert_jax.tasks.streams import in_chunks, run_chunks
from bert_jax.tokenization import Tokenizer

Input = str | Sequence[str] | Mapping[str, Any]
Made = TypeVar("Made")


class Model:
    """Made by `bert_jax.load`."""

    def __init__(self, bundle: Bundle, precision: PrecisionChoice = "auto", **settings: Any) -> None:
        self.settings = {name: value for name, value in settings.items() if value is not None}
        if self.settings.get("max_length", SHORTEST_LENGTH) < SHORTEST_LENGTH:
            raise UserError(
                f"The length must be at least {SHORTEST_LENGTH}, not {self.settings['max_length']}."
            )
        check_length("max_length", self.settings.get("max_length"), bundle.spec)
        self._weights = Weights(bundle.params)
        self._bundle = replace(bundle, params=self._weights.current())
        self._made: dict[Callable[..., Any], Any] = {}
        self.module = Transformer.on_devices(bundle.spec, bundle.heads, precision)

    @property
    def params(self) -> Params:
        """For `module.apply({"params": params}, ...)`. Every method follows an assignment or an edit."""
        return self._weights.editable()

    @params.setter
    def params(self, params: Params) -> None:
        self._weights.assign(params)

    @property
    def bundle(self) -> Bundle:
        """With the weights in force."""
        if (params := self._weights.current()) is not self._bundle.params:
            self._bundle, self._made = replace(self._bundle, params=params), {}
        return self._bundle

    @property
    def tokenizer(self) -> Tokenizer:
        return self._bundle.tokenizer

    @property
    def labels(self) -> tuple[str, ...]:
        return self._bundle.labels

    @property
    def max_length(self) -> int:
        """Tokens in an example or window."""
        if self.bundle.task in TASKS:
            return self.task.max_length
        return int((self.bundle.settings | self.settings).get("max_length", self.bundle.spec.max_positions))

    @functools.cached_property
    def task(self) -> Task:
        return task_of(self.bundle, self.settings)

    @property
    def _runner(self) -> Runner:
        return self._lasting(Runner.lasting, self.module, self.bundle.params)

    @property
    def embedder(self) -> Embedder:
        return self._lasting(Embedder, self.bundle, self.module.precision, self.settings)

    @property
    def reranker(self) -> Reranker:
        return self._lasting(Reranker, self.bundle, self.module.precision, self.settings)

    @property
    def scorer(self) -> Scorer:
        return self._lasting(Scorer, self.bundle, self.module, self.max_length)

    def _lasting(self, make: Callable[..., Made], *arguments: Any) -> Made:
        """Made once, and again when the weights change."""
        if make not in self._made:
            self._made[make] = make(*arguments)
        return self._made[make]

    def predict(self, inputs: Iterable[Input], top_k: int = 1) -> list[Prediction]:
        """One prediction for each input, in order.

        An input is a text, a pair of texts, or a dict with `text` (and `pair`), with `question` and
        `context`, or with `context`, `question` and `options`. A tagger also takes a dict with `tokens`.
        A bi-encoder gives a text's `vector`, and a pair's similarity as `score`.
        """
        if isinstance(inputs, str | Mapping):
            raise UserError("predict takes a list of inputs. Put a single one in brackets.")
        if hasattr(inputs, "columns"):  # iterating over a data frame gives its columns' names
            raise UserError('predict takes a list of inputs. Give one column, or `to_dict("records")`.')
        _check_top_k(top_k)
        shape = self.task.input_shape
        counts, numbers = InputCounts(), itertools.count()
        chunks = ([_record(item, shape, next(numbers)) for item in chunk] for chunk in in_chunks(inputs))
        predictions = [each for found in self.predict_chunks(chunks, top_k, counts) for each in found]
        counts.report(self.max_length, only_trouble=True)
        return predictions

    def predict_chunks(
        self, chunks: Iterable[Records], top_k: int, counts: InputCounts
    ) -> Iterator[list[Prediction]]:
        """The predictions for each chunk of records. It reads one chunk ahead."""
        for ran in run_chunks(self.task, self._runner, chunks, type(self.task).encode, counts):
            yield self.task.predict(*ran, top_k)

    def embed(
        self, texts: Iterable[str], prompt: str | None = None, prompt_name: str | None = None
    ) -> np.ndarray:
        """float32 [texts, size]. A model that is no bi-encoder gives the mean of its last states."""
        return self.embedder.embed(_texts(texts, "texts"), self.embedder.prompt(prompt, prompt_name))

    def rerank(self, query: str, passages: Iterable[str], top_k: int | None = None) -> list[dict[str, Any]]:
        """The passages, best first, each as its `index` among them, its `text` and its `score`."""
        _check_top_k(1 if top_k is None else top_k)
        if not isinstance(query, str):
            raise UserError("rerank takes one query, as a text.")
        texts = list(_texts(passages, "passages"))
        order = self.reranker.order(query, texts)[:top_k]
        return [{"index": index, "text": texts[index], "score": score} for index, score in order]

    def search(
        self,
        queries: str | Iterable[str],
        corpus: str | Path | Iterable[str],
        top_k: int = 10,
        *,
        rerank: "Model | str | Path | None" = None,
        rerank_depth: int = RERANK_DEPTH,
        text: str | None = None,
        encoding: str = "utf-8",
    ) -> list[Any]:
        """A query's best passages, each with `id`, `text` and `score`; for many queries, a list of those.

        `corpus` is a file, a BEIR folder or the texts themselves. Ids count from 1 unless a file has its own.
        """
        _check_top_k(top_k)
        if isinstance(corpus, str | Path):
            passages = corpus_of(str(corpus), Columns(text, encoding=encoding))
        else:
            passages = Passages(list(_texts(corpus, "passages")))
        asked = [queries] if isinstance(queries, str) else list(_texts(queries, "queries"))
        reranker = None if rerank is None else as_model(rerank, self.module.precision).reranker
        found = search(self.embedder, asked, passages, top_k, reranker, rerank_depth)
        listed = [[hit._asdict() for hit in hits] for hits in found]
        return listed[0] if isinstance(queries, str) else listed

    def score(self, texts: Iterable[str], each_piece: bool = False) -> list[dict[str, Any]]:
        """Each text's pseudo-log-likelihood in nats, `pll`, and its number of `tokens`.

        A word's later pieces are masked too, unless `each_piece`. A causal model gives the log-likelihood.
        """
        scorer = self.scorer
        found = (scorer.score(chunk, each_piece) for chunk in in_chunks(_texts(texts, "texts")))
        return [
            {"pll": float(x), "tokens": int(count)} for each in found for x, count in zip(*each, strict=True)
        ]

    def fill_mask(self, text: str, top_k: int = 5) -> list[dict[str, Any]]:
        """The best tokens for each [MASK] (or the model's own mask token), mask by mask."""
        if self.bundle.task == "next-token":
            raise UserError("This model predicts the next token, not a mask. Choose a masked one.")
        if not self.bundle.heads.mlm:
            raise UserError(
                "This model has no masked-language-model head. Choose a pretrained model that has."
            )
        _check_top_k(top_k)
        mask, limit = self.tokenizer.token(self.tokenizer.mask_id), self.bundle.spec.max_positions
        encoded = self.tokenizer.encode(
            [text.replace("[MASK]", mask).replace("<mask>", mask)], parse_special=True, needed=limit
        )
        examples = assemble(self.tokenizer.template, slices(encoded))
        if len(examples.tokens) > limit:
            raise UserError(f"The text has too many tokens: this model takes {limit}. Shorten it.")
        is_mask = examples.tokens == self.tokenizer.mask_id
        if not is_mask.any():
            raise UserError(f"The text has no {mask} to fill. Put one in place of a word.")
        logits = self._runner.start(replace(examples, targets=np.where(is_mask, 0, NO_TARGET)))().targets
        return [
            {"token": self.tokenizer.decode([index]).strip(), "score": float(scores[index])}
            | ({"mask": number} if len(logits) > 1 else {})
            for number, scores in enumerate(softmax(logits))
            for index in np.argsort(-scores[: self.tokenizer.vocab_size], kind="stable")[:top_k]
        ]

    def tokenize(self, texts: Sequence[Input]) -> dict[str, np.ndarray]:
        """The keyword arguments of `module`, each int32 [texts, longest], for texts or pairs."""
        if isinstance(texts, str) or not len(texts):
            raise UserError("Give a list of one or more texts, or of pairs.")
        records = [_record(item, "text", number) for number, item in enumerate(texts)]
        features, counts = encode_texts(self.tokenizer, self.max_length, records), InputCounts()
        counts.add(features, self.tokenizer)
        counts.report(self.max_length, only_trouble=True)
        examples = features.examples
        real = np.arange(examples.lengths.max()) < examples.lengths[:, None]
        tokens = np.full(real.shape, self.tokenizer.pad_id, np.int32)
        segments = np.zeros_like(tokens)
        tokens[real], segments[real] = examples.tokens, examples.segments
        return {"input_ids": tokens, "attention_mask": real.astype(np.int32), "token_type_ids": segments}

    def encode(
        self, texts: Sequence[Input], hidden_states: bool = False, attentions: bool = False
    ) -> Outputs:
        """`module`'s outputs but `mlm_logits`, in NumPy, for one batch as `tokenize` lays it out.

        Texts past `max_length` are truncated, with a warning. Attention maps take length² memory.
        """
        inputs = self.tokenize(texts)
        length = inputs["input_ids"].shape[1]
        padding = min(row_length(length), self.bundle.spec.max_positions) - length
        padded = {name: np.pad(x, [(0, 0), (0, padding)]) for name, x in inputs.items()}
        params = self._lasting(jax.device_put, self.bundle.params)
        found = jax.device_get(_encode(self.module, hidden_states, attentions, params, padded))
        return found._replace(
            last_hidden_state=found.last_hidden_state[:, :length],
            hidden_states=tuple(x[:, :length] for x in found.hidden_states),
            attentions=tuple(x[..., :length, :length] for x in found.attentions),
            logits=found.logits[:, :length] if self.bundle.heads.classifier == "token" else found.logits,
            rtd_logits=found.rtd_logits[:, :length] if self.bundle.heads.rtd else None,
        )

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Writes the model with its present weights, for `load`, any command, or a study's arm."""
        from bert_jax.hub.export import save

        save(replace(self.bundle, params=jax.device_get(self.bundle.params)), folder, overwrite)

    def export(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Writes a folder that `transformers` loads, and sentence-transformers if it embeds or reranks."""
        from bert_jax.hub.export import export

        export(replace(self.bundle, params=jax.device_get(self.bundle.params)), folder, overwrite)


def load(
    name: str | Path,
    precision: PrecisionChoice = "auto",
    *,
    code: str | Path | Sequence[str | Path] = (),
    max_length: int | None = None,
    no_answer_threshold: float | None = None,
    prompt: str | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
) -> Model:
    """Opens a Hugging Face name, a folder in that format, or a run's folder.

    `code` names the files with the model's own pieces, if it has any.
    """
    prompts = {"prompt": prompt, "query_prompt": query_prompt, "document_prompt": document_prompt}
    bundle = load_model(str(name), [code] if isinstance(code, str | Path) else code)
    return Model(bundle, precision, max_length=max_length, no_answer_threshold=no_answer_threshold, **prompts)


def as_model(model: Model | str | Path, precision: PrecisionChoice = "auto") -> Model:
    return model if isinstance(model, Model) else load(model, precision)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _encode(module: Transformer, states: bool, attentions: bool, params: Params, inputs: Any) -> Outputs:
    outputs: Any = module.apply({"params": params}, **inputs, attentions=attentions)
    return outputs._replace(hidden_states=outputs.hidden_states if states else (), mlm_logits=None)


def _check_top_k(top_k: int) -> None:
    if top_k < 1:
        raise UserError(f"top_k must be at least 1, not {top_k}.")


def _texts(texts: Iterable[str], what: str) -> Iterator[str]:
    if isinstance(texts, str | Mapping) or hasattr(texts, "columns"):
        raise UserError(f"Give the {what} as a list of strings, or one column. Put a single one in brackets.")
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise UserError(f"Item {number} of the {what} is {str(text)[:60]!r}, not a text. Correct it.")
        yield text


def _record(item: Any, shape: str, number: int) -> Record:
    where = f"Input {number}"
    match shape, item:
        case "text" | "words", str(text):
            return TextRecord(text, where=where)
        case "text" | "words", ([str(text), str(pair)] | {"text": str(text), "pair": str(pair)}):
            return TextRecord(text, pair, where=where)
        case "text" | "words", {"text": str(text)} if item.get("pair") is None:
            return TextRecord(text, where=where)
        case "words", ({"tokens": [*words]} | {"words": [*words]}):
            return words_record(list(map(str, words)), (), None, where)
        case "question", (
            [str(question), str(context)] | {"question": str(question), "context": str(context)}
        ):
            return QuestionRecord(question, context, where=where)
        case "choice", {"options": [_, *_] as options}:
            context, question = (str(item.get(key) or "") for key in ("context", "question"))
            return ChoiceRecord(context, question, tuple(map(str, options)), where=where)
    wanted = {
        "text": "a text, or a pair of texts",
        "words": 'a text, or a dict with a list of "tokens"',
        "question": 'a dict with "question" and "context"',
        "choice": 'a dict with "context", "question" and a list of "options"',
    }
    raise UserError(f"{where} is {str(item)[:60]!r}, but this model takes {wanted[shape]}.")
