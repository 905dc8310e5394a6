"""`study.generate` on pretrained models, against transformers' own greedy `generate`.

    python -m benchmarks.generation [gpt2] [t5] [whisper]

Each study is given only the module and its data, so it must find the tokenizer and the generation
config itself. The exit status says whether all claims hold.
"""

import sys
import time
from typing import Any

import transformers

import workbench as wb
from benchmarks import assets, speech
from benchmarks.claims import Claims, all_hold

NEW_TOKENS = 32
GREEDY = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "num_beams": 1}
OPENINGS = [
	"The capital of France is",
	"Once upon a time, in a small village by the sea, there lived",
	"Floating-point numbers",
	"She said: “Café ☕ or tea?”",
]
REQUESTS = [
	"Translate to German: The train leaves the station at seven in the morning.",
	"What is the boiling point of water?",
	"Summarize: The library stayed open all night because the students had their exams the next "
	"day, and nobody had told the porter to close it.",
	"Write a sentence about a bridge.",
]


def claims(module: Any, data: Any, prompts: list[Any], expected: list[str], variant: str) -> Claims:
	study = wb.compare(module, ["ort:fp32", variant], data=data, latency=False, progress=False)
	for name in ("ort:fp32", variant):
		start = time.perf_counter()
		table = study.generate(name, prompts, NEW_TOKENS, progress=False)
		print(f"{name}: {time.perf_counter() - start:.0f} s.", *table.attrs["notes"])
		for row in table.itertuples():
			print(f"  {row.first_difference!s:>4} {row.text!r} {row.note}")
		if name == "ort:fp32":
			for column in ("reference", "text"):
				same = sum(table[column] == expected)
				statement = f"`{column}` is transformers' text for {same} of {len(prompts)} prompts"
				yield statement, same == len(prompts)


def gpt2() -> Claims:
	module = assets.transformer(transformers.GPT2LMHeadModel, assets.DISTILGPT2).eval()
	tokenizer = transformers.AutoTokenizer.from_pretrained(assets.location(assets.DISTILGPT2))
	expected = []
	for prompt in OPENINGS:
		inputs = tokenizer(prompt, return_tensors="pt")
		new = module.generate(**inputs, **GREEDY)[0, inputs.input_ids.shape[1] :]
		expected.append(tokenizer.decode(new, skip_special_tokens=True))
	yield from claims(module, assets.tokens(assets.DISTILGPT2, 8), OPENINGS, expected, "sim:int8")


def t5() -> Claims:
	module = assets.transformer(transformers.T5ForConditionalGeneration, assets.FLAN_T5).eval()
	tokenizer = transformers.AutoTokenizer.from_pretrained(assets.location(assets.FLAN_T5))
	inputs = tokenizer(REQUESTS, padding=True, return_tensors="pt")
	answers = module.generate(**inputs, **GREEDY)
	expected = tokenizer.batch_decode(answers, skip_special_tokens=True)
	data = {**inputs, "decoder_input_ids": answers}
	yield from claims(module, data, REQUESTS, expected, "sim:fp16")


def whisper() -> Claims:
	module = assets.transformer(transformers.WhisperForConditionalGeneration, assets.WHISPER).eval()
	processor = transformers.WhisperProcessor.from_pretrained(assets.location(assets.WHISPER))
	waves = speech.spoken_sentences()[:4]
	features = processor(waves, sampling_rate=speech.RATE, return_tensors="pt").input_features
	heard = module.generate(features, **GREEDY, return_dict_in_generate=True).sequences
	expected = [processor.tokenizer.decode(one, skip_special_tokens=True) for one in heard]
	data = {"input_features": features, "decoder_input_ids": heard[:, :12]}
	yield from claims(module, data, waves, expected, "ort:int8")


CASES = {case.__name__: case for case in (gpt2, t5, whisper)}

if __name__ == "__main__":
	sys.exit(not all_hold(CASES, sys.argv[1:]))
