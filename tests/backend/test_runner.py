import numpy as np
import pytest

from bert_jax.backend import runner
from bert_jax.data.shapes import Costs, inference_shape
from bert_jax.models.model import Transformer
from tests.tasks.planted import loaded, random_examples

ACCELERATOR = Costs(max_tokens=2048, overhead=4096, attention_length=1536, accelerator=True)


def test_an_accelerators_path_gives_the_same_outputs(monkeypatch):
    model = loaded("classify")
    examples = random_examples(np.random.default_rng(0).integers(3, 20, 500))
    expected = runner.forward(model.module, model.params, examples).examples
    monkeypatch.setattr(runner, "is_cpu", lambda: False)
    monkeypatch.setattr(runner, "shard_costs", lambda *_: ACCELERATOR)
    assert inference_shape(examples, ACCELERATOR)[0].example_slots == 512  # so that empty ones are cut off
    found = runner.forward(model.module, model.params, examples).examples
    assert np.ptp(expected, axis=0).min() > 0.1
    assert found == pytest.approx(expected, abs=1e-4)


def test_part_filled_rows_get_shorter_ones():
    lengths = np.random.default_rng(0).integers(150, 513, 200)
    groups = list(runner._groups(lengths, Costs(2048, 96, 768, 512)))
    assert sorted(np.concatenate([indices for indices, _ in groups])) == list(range(200))
    assert all(lengths[indices].max() <= length for indices, length in groups)
    assert 1 < len(groups) <= 5


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_resident_weights_give_the_same_outputs(precision, tolerance):
    bundle = loaded("classify").bundle
    module = Transformer.on_devices(bundle.spec, bundle.heads, precision)
    examples = random_examples(np.random.default_rng(0).integers(3, 20, 20))  # many tokens, but few slots
    found = runner.Runner.lasting(module, bundle.params).start(examples)().examples
    assert found == pytest.approx(runner.forward(module, bundle.params, examples).examples, abs=tolerance)
