"""A small causal model as ONNX in several forms, and its greedy text worked out in NumPy."""

import dataclasses

import numpy as np

import workbench as wb
from tests.graphs import model_from_text

CHARACTERS, POSITIONS = "abcdefghijklmnopqrstuvw <>&\n", 24
_RNG = np.random.default_rng(0)
WORDS, PLACES, HEAD = (_RNG.normal(size=shape).astype("f") for shape in [(28, 64), (POSITIONS, 64), (64, 28)])
IDS = _RNG.integers(20, size=(6, 12))
DATA = {"input_ids": IDS, "attention_mask": (np.arange(12) < np.c_[[12, 5, 8, 12, 9, 3]]) * 1}


def writer(batch="B", length="T", *, words=WORDS, cache=None, last=False, ahead=False):
	"""Each position scores the sum of the tokens so far, or with `ahead` of those to come."""
	past = f", float[{batch},1,{cache},64] past_key" if cache else ""
	joined = "kept = Squeeze(past_key, one) old = ReduceSum(kept, one) total = Add(sums, old)"
	return model_from_text(
		f"""writer (int64[{batch},{length}] input_ids, int64[{batch},{length}] attention_mask{past})
            => (float[{batch},{"" if last else f"{length},"}28] logits) {{
            count = Shape<start=1>(input_ids)
            size = Squeeze(count)
            at = Range(zero, size, step)
            where = Gather(places, at)
            what = Gather(words, input_ids)
            real = Cast<to=1>(attention_mask)
            weight = Unsqueeze(real, two)
            both = Add(what, where)
            seen = Mul(both, weight)
            sums = CumSum<reverse={int(ahead)}>(seen, step)
            {joined if cache else "total = Identity(sums)"}
            mixed = Sin(total)
            read = {"Gather<axis=1>(mixed, end)" if last else "Identity(mixed)"}
            logits = MatMul(read, head)
        }}""",
		**{"words": words, "places": PLACES, "head": HEAD},
		**{"zero": 0, "step": 1, "end": -1, "one": [1], "two": [2]},
	)


def spelling(graph):
	return dataclasses.replace(wb.load(graph), characters=tuple(CHARACTERS))


def by_hand(prompt, count):
	tokens = [CHARACTERS.index(one) for one in prompt] if isinstance(prompt, str) else list(prompt)
	for _ in range(count):
		total = (WORDS[tokens] + PLACES[: len(tokens)]).sum(0)
		tokens.append(int((np.sin(total) @ HEAD).argmax()))
	return "".join(CHARACTERS[one] for one in tokens[len(prompt) :])


def study_of(model, *variants, data=DATA, **options):
	variants = variants or ["ort:fp32"]
	return wb.compare(model, variants, data=data, latency=False, task="language", **options)
