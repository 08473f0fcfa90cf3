"""Draws the speedrun's score against its minutes, from the archives in results/.

python -m experiments.speedrun.plot
"""

from pathlib import Path

from bert_jax.results.arms import AVERAGE, Arm
from bert_jax.results.plots import Picture, style
from bert_jax.results.table import build_table

RECORD = Path("results/speedrun-record")


def points(arm: Arm) -> list[tuple[float, float]]:
    """Each pretraining seed's minutes and score."""
    scores = arm.values(AVERAGE)
    return [
        (run.result["provenance"]["train_seconds"] / 60, 100 * scores[run.config["seed"]])
        for run in arm.pretrained
    ]


def draw(out: Path) -> None:
    record = build_table([RECORD]).arms
    shorter = [build_table([path]).arms["speedrun"] for path in RECORD.parent.glob("speedrun-*-steps")]
    target = 100 * record["bert-tiny"].values(AVERAGE)[0]
    with style():
        figure = Picture(figsize=(6, 3.2))
        axes = figure.subplots()
        axes.axhline(target, color="#d55e00", label="BERT-Tiny")
        for arms, face, label in [
            ([record["speedrun"]], None, "The record"),
            (shorter, "white", "Shorter runs"),
        ]:
            minutes, scores = zip(*(point for arm in arms for point in points(arm)), strict=True)
            axes.plot(minutes, scores, "o", color="#0072b2", markerfacecolor=face, label=label)
        axes.set(xlabel="Minutes of pretraining on one core", ylabel="Mean of eight tasks", xlim=(0, None))
        axes.legend(frameon=False, loc="lower right")
        figure.savefig(out, dpi=110)


if __name__ == "__main__":
    draw(Path("docs/images/speedrun.png"))
