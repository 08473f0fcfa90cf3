"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bert_jax.config.sections import PrecisionChoice

Model = Annotated[
    str, Option("--model", help="A Hugging Face name, a folder in that format, or a run's folder.")
]
Code = Annotated[
    list[str] | None, Option(metavar="FILE", help="Runs this file for the model's own pieces. Repeatable.")
]
Out = Annotated[Path, Option(help="The folder to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is there, even if it is yours.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a setting. Repeatable.")
]
Precision = Annotated[PrecisionChoice | None, Option(help="Of matmuls. auto: bfloat16 where it is fast.")]
Reuse = Annotated[bool, Option("--reuse", help="Accept runs that other code made or began.")]
Arm = Annotated[str | None, Option(help="Of a study.")]
Seed = Annotated[int | None, Option(help="Of a study: the pretraining seed. By default the first.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Text = Annotated[str | None, Option(metavar="COL", help="The column of the text.")]
Pair = Annotated[str | None, Option(metavar="COL", help="The column of a pair's second text.")]
Label = Annotated[str | None, Option(metavar="COL", help="The column of the label.")]
Group = Annotated[str | None, Option(metavar="COL", help="Rows that share it stay on one side of a split.")]
EachPiece = Annotated[bool, Option("--each-piece", help="Likelihoods: leave a word's later pieces unmasked.")]
Encoding = Annotated[str, Option(help="Of the input files.")]
MaxLength = Annotated[int | None, Option(help="Tokens in an example or window. By default the model's.")]
Threshold = Annotated[
    float | None, Option(help='Questions: say "no answer" if it leads by more logits than this.')
]
Prompt = Annotated[str | None, Option(help="What to put before each text. By default the model's.")]
QueryPrompt = Annotated[str | None, Option(help='What to put before each query, such as "query: ".')]
DocumentPrompt = Annotated[str | None, Option(help="What to put before each passage.")]
Rerank = Annotated[str | None, Option(metavar="MODEL", help="A cross-encoder to reorder the best passages.")]
RerankDepth = Annotated[int, Option(min=1, help="How many passages it reads for each query.")]
# A shell expands `--corpus *.txt` into one option and several plain arguments.
MorePaths = Annotated[list[str] | None, Argument(hidden=True, metavar="")]


def overrides(assignments: Set, precision: Precision, code: Code = None) -> dict[str, Any]:
    from bert_jax.config.overrides import parse_assignments

    named = {name: value for name, value in {"precision": precision, "code": code}.items() if value}
    return named | parse_assignments(assignments or [])
