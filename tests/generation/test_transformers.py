"""Tiny random models, against transformers' own greedy `generate`."""

import numpy as np
import pytest
from scipy.io import wavfile

import workbench as wb
from workbench.generation.rules import Rules

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
PROMPTS = [[5], [7, 3, 9, 4, 11], [12, 6]]
IDS = np.random.default_rng(0).integers(3, 30, (4, 6))
TOKENS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS)}


def made(kind, config):
	torch.manual_seed(0)
	return kind(config).eval()


def gpt2():
	sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 20, "initializer_range": 0.5}
	config = transformers.GPT2Config(vocab_size=32, bos_token_id=1, eos_token_id=2, **sizes)
	return made(transformers.GPT2LMHeadModel, config)


def t5():
	sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
	config = transformers.T5Config(vocab_size=32, decoder_start_token_id=0, initializer_factor=4.0, **sizes)
	return made(transformers.T5ForConditionalGeneration, config)


def greedy(module, prompt, count):
	ids = torch.tensor([prompt])
	found = module.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
	return found[0, 1 if module.config.is_encoder_decoder else len(prompt) :].tolist()


def numbers(texts):
	return [list(map(int, text.split())) for text in texts]


def test_a_causal_model_finds_its_tokenizer_and_stops_at_its_end_token(tmp_path):
	module = gpt2()
	module.generation_config.eos_token_id = greedy(module, PROMPTS[1], 3)[-1]
	module.save_pretrained(tmp_path)
	letters = {letter: at for at, letter in enumerate("abcdefghijklmnopqrstuvwxyzABCDEĠ")}
	module = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
	study = wb.compare(module, ["ort:fp32"], data=TOKENS, latency=False)
	with pytest.raises(wb.WorkbenchError, match="no tokenizer was found"):
		study.generate("ort:fp32", "fed")
	expected = [greedy(module, one, 10) for one in PROMPTS]
	assert numbers(study.generate("ort:fp32", PROMPTS, 10).reference) == expected
	assert len(expected[1]) <= 3

	tokenizer = transformers.GPT2Tokenizer(vocab=letters, merges=[])
	tokenizer.save_pretrained(tmp_path)
	text = tokenizer.decode(greedy(module, tokenizer.encode("a cab"), 8))
	for given in (None, tokenizer, tmp_path, tmp_path / "tokenizer.json"):
		table = study.generate("ort:fp32", "a cab", 8, tokenizer=given)
		assert table.reference[0] == table.text[0] == text
	with pytest.raises(wb.WorkbenchError, match="reads at most 20"):
		study.generate("ort:fp32", "a" * 21)


def test_an_encoder_decoder_starts_from_its_start_token():
	module = t5()
	data = TOKENS | {"decoder_input_ids": IDS[:, :1]}
	table = wb.compare(module, ["ort:fp32"], data=data, latency=False).generate("ort:fp32", PROMPTS, 8)
	expected = [greedy(module, one, 8) for one in PROMPTS]
	assert numbers(table.reference) == numbers(table.text) == expected
	assert len(set(table.text)) > 1


def test_an_encoder_decoder_without_its_decoders_input_says_what_to_add():
	study = wb.compare(t5(), ["ort:fp32"], data=TOKENS, latency=False)
	with pytest.raises(wb.WorkbenchError, match="Give `decoder_input_ids`"):
		study.generate("ort:fp32", PROMPTS)


@pytest.mark.parametrize(
	"settings",
	[
		{"repetition_penalty": 3.0},
		{"no_repeat_ngram_size": 1},
		{"no_repeat_ngram_size": 2},
		{"forced_bos_token_id": 9, "forced_eos_token_id": 2},
		{"eos_token_id": list(range(28)), "min_length": 6},
		{"eos_token_id": list(range(28)), "min_new_tokens": 4},
		{"suppress_tokens": list(range(16)), "begin_suppress_tokens": list(range(16, 31))},
		{"bad_words_ids": [[one, other] for one in range(32) for other in range(one + 1)][:400]},
	],
	ids=lambda settings: "+".join(settings),
)
def test_the_generation_config_is_followed_as_transformers_does(settings):
	module = gpt2()
	plain = [greedy(module, prompt, 12) for prompt in PROMPTS]
	module.generation_config.update(**settings)
	expected, rules = [greedy(module, prompt, 12) for prompt in PROMPTS], Rules(settings, 12)
	assert expected != plain
	for prompt, tokens in zip(PROMPTS, expected, strict=True):
		for new, token in enumerate(tokens):
			before = prompt + tokens[:new]
			scores = module(torch.tensor([before])).logits[0, -1].numpy(force=True)
			assert rules.choose(scores, before, new) == token


def whisper(**settings):
	sizes = {"d_model": 16, "num_mel_bins": 8, "max_source_positions": 50, "init_std": 0.7}
	for side in ("encoder", "decoder"):
		sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
	ends = {"pad_token_id": 20, "bos_token_id": 20, "eos_token_id": 20}
	ends["decoder_start_token_id"] = 21
	config = transformers.WhisperConfig(vocab_size=32, max_target_positions=20, **ends, **sizes)
	module = made(transformers.WhisperForConditionalGeneration, config)
	module.generation_config = transformers.GenerationConfig(
		lang_to_id={f"<|{code}|>": 22 + at for at, code in enumerate(["en", "de", "fr", "es"])},
		task_to_id={"translate": 29, "transcribe": 30},
		forced_decoder_ids=[[1, None], [2, 30]],
		no_timestamps_token_id=31,
		is_multilingual=True,
		suppress_tokens=list(range(21, 32)),
		begin_suppress_tokens=[*range(10), 20],
		**ends | settings,
	)
	return module


def heard(module, features, count):
	found = module.generate(features, max_new_tokens=count, return_dict_in_generate=True)
	return found.sequences[0].tolist()


@pytest.mark.parametrize("settings", [{"language": "german"}, {"language": "fr", "task": "translate"}])
def test_whisper_opens_with_the_language_and_task_of_its_config(settings):
	module = whisper(**settings)
	config = {key: one for key, one in module.generation_config.to_dict().items() if one}
	assert Rules(config, 1).opening() == heard(module, torch.zeros(1, 8, 100), 1)[:-1]


def test_whisper_detects_the_language_and_takes_sound_or_features(tmp_path):
	module = whisper()
	extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
	extractor.save_pretrained(tmp_path)
	module.name_or_path = str(tmp_path)

	def tone(pitch, rate=16_000):
		return np.sin(2 * np.pi * pitch * np.arange(rate) / rate).astype("f") / 2

	waves = [tone(200), tone(3000)[:9000]]
	features = extractor(waves, sampling_rate=16_000, return_tensors="pt").input_features
	expected = [heard(module, one[None], 8)[4:] for one in features]
	assert expected[0] != expected[1]
	data = {"input_features": features, "decoder_input_ids": IDS[:2]}
	study = wb.compare(module, ["ort:fp32"], data=data, latency=False)
	for prompts in (None, waves, features, {"input_features": features}):
		table = study.generate("ort:fp32", prompts, 8)
		assert numbers(table.reference) == numbers(table.text) == expected
	wavfile.write(tmp_path / "a.wav", 48_000, np.int16(np.c_[(tone(200, 48_000),) * 2] * 2**15))
	slow = {"array": tone(200, 32_000), "sampling_rate": 32_000}
	for prompt in (tmp_path / "a.wav", slow, features[0], waves[0]):
		assert numbers(study.generate("ort:fp32", prompt, 8).text) == expected[:1]
	assert "Only the first 1 s" in repr(study.generate("ort:fp32", np.tile(waves[0], 2), 1))
	for prompt, said in [("hello", "cannot be read as a .wav"), (features[:, :4], "has shape")]:
		with pytest.raises(wb.WorkbenchError, match=said):
			study.generate("ort:fp32", prompt)
