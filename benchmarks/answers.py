"""What studies of pretrained models say of their answers, against figures worked out by hand.

    python -m benchmarks.answers [gpt2] [smollm2] [minilm] [sst2] [whisper]

"By hand" shares no arithmetic with a study. The reference's outputs come from transformers, a
variant's from an engine that `wb.build` makes apart from the study, and the figures from PyTorch.
Each claim is printed with the figure behind it, and the exit status says whether all hold.
"""

import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers
from torch.nn import functional

import workbench as wb
from benchmarks import assets, speech
from benchmarks.claims import Claims, all_hold

SENTENCES, FRESH_SENTENCES = 64, 128
#: The first recipe neither smooths nor spares a head, so it leaves harm to find.
INT8 = wb.Variant("sim", "int8", version=1, name="sim:int8")
MAX_HARM, TIME_LIMIT_S = 0.05, 600
NEIGHBOURS = 10
BATCH = 32

Arrays = dict[str, np.ndarray]
#: From a batch of inputs to the model's first output.
Run = Callable[[Arrays], torch.Tensor]


class LanguageFigures(NamedTuple):
	reference_perplexity: float
	perplexity: float
	harm: float


def in_pytorch(module: torch.nn.Module) -> Run:
	@torch.no_grad()
	def run(batch: Arrays) -> torch.Tensor:
		return module(**{name: torch.from_numpy(array) for name, array in batch.items()})[0]

	return run


def in_engine(model: wb.Model, variant: str | wb.Variant, calibration: Arrays | None) -> Run:
	engine = wb.build(model, variant, calibration=calibration)

	def run(batch: Arrays) -> torch.Tensor:
		outputs = engine(**batch)
		return torch.as_tensor(next(iter(outputs.values())) if isinstance(outputs, Mapping) else outputs)

	return run


def rows(data: Arrays, start: int, stop: int | None = None) -> Arrays:
	return {name: array[start:stop] for name, array in data.items()}


def batches(data: Arrays, size: int = BATCH) -> list[Arrays]:
	return [rows(data, at, at + size) for at in range(0, len(next(iter(data.values()))), size)]


def study_of(
	module: torch.nn.Module,
	variant: str | wb.Variant,
	data: Arrays,
	calibration: Arrays | None,
	**options: Any,
) -> tuple[wb.Model, wb.Study, pd.Series]:
	example = {name: torch.from_numpy(array) for name, array in rows(data, 0, 2).items()}
	model = wb.load(module, example=example)
	study = wb.compare(
		model,
		[variant],
		data=data,
		calibration=calibration,
		latency=False,
		progress=False,
		**options,
	)
	print(study, flush=True)
	return model, study, study.table().loc[str(variant)]


def within(what: str, ours: float, by_hand: float, share: float = 0.01) -> tuple[str, bool]:
	statement = f"{what} is {ours:.5g}, and by hand {by_hand:.5g} (within {share:.0%})"
	return statement, math.isclose(ours, by_hand, rel_tol=share)


def judged(row: pd.Series, word: str) -> tuple[str, bool]:
	harm = f"{row.harm:.3g} ({row.harm_low:.3g} to {row.harm_high:.3g})"
	return f"harm {harm} is judged {row.judgement} (must be {word})", row.judgement == word


def inferred(study: wb.Study, task: str) -> tuple[str, bool]:
	return f"the task is inferred as {study.task.name} (must be {task})", study.task.name == task


def listed(study: wb.Study, variant: str, columns: list[str]) -> list[tuple]:
	return sorted(study.changes(variant)[columns].itertuples(index=False, name=None))


def language_by_hand(reference: Run, variant: Run, data: Arrays) -> LanguageFigures:
	"""Perplexity on each next token, and exp(mean KL) - 1 over the real positions."""
	losses, divergences = [], []
	for batch in batches(data, 8):
		tokens, real = torch.from_numpy(batch["input_ids"]), batch["attention_mask"] == 1
		sides = [run(batch).double().log_softmax(-1) for run in (reference, variant)]
		before, after = sides
		divergences.append((before.exp() * (before - after)).sum(-1)[real])
		chances = torch.stack([side[:, :-1].gather(-1, tokens[:, 1:, None]) for side in sides])
		losses.append(-chances[:, real[:, 1:] & real[:, :-1], 0])
	perplexities = torch.cat(losses, 1).mean(1).exp().tolist()
	return LanguageFigures(*perplexities, float(torch.cat(divergences).mean().expm1()))


def language_claims(study: wb.Study, row: pd.Series, by_hand: LanguageFigures) -> Claims:
	yield inferred(study, "language")
	reference = study.table().loc["reference", "score"]
	yield within("the reference's perplexity", reference, by_hand.reference_perplexity)
	yield within(f"the perplexity of {row.name}", row.score, by_hand.perplexity)
	yield within("its harm", row.harm, by_hand.harm)


def gate(study: wb.Study, data: Arrays, calibration: Arrays) -> Claims:
	"""The command line knows nothing of transformers: it sees an ONNX file and arrays."""
	with tempfile.TemporaryDirectory() as folder:
		study.export(wb.Variant("ort", "fp32"), Path(folder, "model.onnx"), progress=False)
		np.savez(Path(folder, "data.npz"), **data)
		np.savez(Path(folder, "calibration.npz"), **calibration)
		command = (
			"workbench compare model.onnx sim:int8 --data data.npz --calibration calibration.npz --no-latency --check"
		)
		done = subprocess.run([sys.executable, "-m", *command.split()], cwd=folder, capture_output=True, text=True)
	# A crash exits with 1 too.
	said = done.stderr.strip().rpartition("\n")[2]
	refused = done.returncode == 1 and said.startswith("Not close: sim:int8")
	yield f"--check exits with {done.returncode}, and says: {said}", refused


def gpt2() -> Claims:
	name = assets.DISTILGPT2
	module = assets.transformer(transformers.GPT2LMHeadModel, name).eval()
	text = assets.tokens(name, SENTENCES + FRESH_SENTENCES)
	data, fresh = rows(text, 0, SENTENCES), rows(text, SENTENCES)
	calibration, reference = assets.tokens(name, SENTENCES, "calibration"), in_pytorch(module)
	model, study, row = study_of(module, INT8, data, calibration)
	print(f"{data['attention_mask'].sum():,} tokens, and a relative error of {row.rel_error:.3g}")
	yield (
		f"every layer is in int8: {row.effective}",
		bool(re.search(r"\((\d+) of \1 ", row.effective)),
	)
	by_hand = language_by_hand(reference, in_engine(model, INT8, calibration), data)
	yield from language_claims(study, row, by_hand)
	yield judged(row, "breaks")
	yield from gate(study, data, calibration)

	start = time.perf_counter()
	causes = study.blame("sim:int8", progress=False)
	print(f"blame took {time.perf_counter() - start:.0f} s")
	print(causes[["module", "cause", "harm", "effect"]].head(6).to_string())
	print(causes.explanation[0])
	yield f"blame puts {causes.module[0]} first (must be lm_head)", causes.module[0] == "lm_head"

	start = time.perf_counter()
	tuned = study.tune("sim:int8", max_harm=MAX_HARM, time_limit=TIME_LIMIT_S, progress=False)
	print(f"tune took {time.perf_counter() - start:.0f} s: {tuned!r}")
	note = study.table().loc[tuned.name, "note"]
	yield (
		f"tune meets its budget. {note}",
		note.startswith(f"The budget (harm ≤ {MAX_HARM}) is met"),
	)
	before, after, harm = language_by_hand(reference, in_engine(model, tuned, calibration), fresh)
	yield (
		f"on {fresh['attention_mask'].sum():,} fresh tokens its harm by hand is {harm:.3g} "
		f"(at most {MAX_HARM}), and perplexity {before:.4g} becomes {after:.4g}",
		harm <= MAX_HARM,
	)


def smollm2() -> Claims:
	module = assets.transformer(transformers.LlamaForCausalLM, assets.SMOLLM2).eval()
	data, reference = assets.tokens(assets.SMOLLM2, SENTENCES), in_pytorch(module)
	model, study, row = study_of(module, "sim:bf16", data, None)
	print(f"{data['attention_mask'].sum():,} tokens, and a relative error of {row.rel_error:.3g}")
	by_hand = language_by_hand(reference, in_engine(model, "sim:bf16", None), data)
	yield from language_claims(study, row, by_hand)
	yield judged(row, "close")
	narrow = assets.transformer(transformers.LlamaForCausalLM, assets.SMOLLM2).eval().bfloat16()
	harm, budget = language_by_hand(reference, in_pytorch(narrow), data).harm, study.task.budget
	yield f"PyTorch's own bf16 has a harm of {harm:.3g} (at most {budget})", harm <= budget


def neighbours(run: Run, data: Arrays) -> list[set[int]]:
	"""By the cosine of mean-pooled tokens, as the model's card prescribes."""
	tokens = torch.cat([run(batch) for batch in batches(data)]).double()
	mask = torch.from_numpy(data["attention_mask"])[..., None]
	vectors = functional.normalize((tokens * mask).sum(1) / mask.sum(1))
	cosines = (vectors @ vectors.T).fill_diagonal_(-math.inf)
	return list(map(set, cosines.topk(NEIGHBOURS).indices.tolist()))


def minilm() -> Claims:
	name = assets.MINILM
	module = assets.transformer(transformers.AutoModel, name).eval()
	data, calibration = assets.tokens(name, 128), assets.tokens(name, SENTENCES, "calibration")
	model, study, row = study_of(module, INT8, data, calibration)
	yield inferred(study, "embedding")
	before = neighbours(in_pytorch(module), data)
	after = neighbours(in_engine(model, INT8, calibration), data)
	lost = sorted((at, one) for at, old in enumerate(before) for one in old - after[at])
	yield within("harm", row.harm, len(lost) / (NEIGHBOURS * len(before)))
	ours = listed(study, "sim:int8", ["sample", "before"])
	yield (
		f"changes lists {len(ours)} lost neighbours: the {len(lost)} found by hand",
		ours == lost != [],
	)


def sst2() -> Claims:
	name = assets.SST2
	module = assets.transformer(transformers.DistilBertForSequenceClassification, name).eval()
	data, calibration = assets.tokens(name, 128), assets.tokens(name, SENTENCES, "calibration")
	model, study, row = study_of(module, INT8, data, calibration)
	yield inferred(study, "classification")
	before, after = (
		[module.config.id2label[int(one)] for batch in batches(data) for one in run(batch).argmax(-1)]
		for run in (in_pytorch(module), in_engine(model, INT8, calibration))
	)
	changed = [(at, old, after[at]) for at, old in enumerate(before) if old != after[at]]
	yield within("harm", row.harm, len(changed) / len(before))
	ours = listed(study, "sim:int8", ["sample", "before", "after"])
	yield f"changes names the classes as by hand: {ours}", ours == changed != []


def whisper() -> Claims:
	module = assets.transformer(transformers.WhisperForConditionalGeneration, assets.WHISPER).eval()
	processor = transformers.WhisperProcessor.from_pretrained(assets.location(assets.WHISPER))
	sound = processor(speech.spoken_sentences(), sampling_rate=speech.RATE, return_tensors="pt")
	transcripts = module.generate(
		sound.input_features, language="en", task="transcribe", return_dict_in_generate=True
	).sequences[:, :-1]
	tokenizer = processor.tokenizer
	print(*tokenizer.batch_decode(transcripts, skip_special_tokens=True), sep="\n")
	real = transcripts != tokenizer.eos_token_id
	data = {
		"input_features": sound.input_features.numpy(),
		"decoder_input_ids": transcripts.numpy(),
		"decoder_attention_mask": real.long().numpy(),
	}
	model, study, row = study_of(module, INT8, data, data)
	yield inferred(study, "language")
	reference, variant = in_pytorch(module)(data), in_engine(model, INT8, data)(data)
	before, after = (side.double().log_softmax(-1) for side in (reference, variant))
	yield within("harm", row.harm, float((before.exp() * (before - after)).sum(-1)[real].mean().expm1()))
	old, new = before.argmax(-1), after.argmax(-1)
	text = partial(tokenizer.decode, decode_with_timestamps=True)  # or it leaves them out
	changed = [
		(at, step, text([int(old[at, step])]), text([int(new[at, step])]))
		for at, step in ((old != new) & real).nonzero().tolist()
	]
	print(study.changes("sim:int8").head(12).to_string())
	ours = listed(study, "sim:int8", ["sample", "position", "before", "after"])
	yield (
		f"changes gives {len(ours)} of {int(real.sum())} tokens as text: the {len(changed)} found by hand",
		ours == changed != [],
	)


CASES = {case.__name__: case for case in (gpt2, smollm2, minilm, sst2, whisper)}

if __name__ == "__main__":
	sys.exit(not all_hold(CASES, sys.argv[1:]))
