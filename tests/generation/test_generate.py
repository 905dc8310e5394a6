import json
import os
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

import workbench as wb
from tests.generation.writers import (
	CHARACTERS,
	DATA,
	HEAD,
	IDS,
	PLACES,
	WORDS,
	by_hand,
	spelling,
	study_of,
	writer,
)
from tests.graphs import mlp
from workbench.errors import Cancelled

PROMPTS = ["c", "the cat", "big <b>"]


@pytest.fixture(scope="module")
def study():
	return study_of(spelling(writer()), "ort:fp32", "sim:int4")


def test_prompts_of_any_length_give_the_greedy_text(study):
	table = study.generate("ort:fp32", PROMPTS, 10)
	assert list(table.prompt) == PROMPTS and table.first_difference.isna().all()
	assert list(table.reference) == list(table.text) == [by_hand(one, 10) for one in PROMPTS]
	assert "the same as the reference for all 3 prompts" in repr(table)


def test_the_bundled_model_takes_text_without_transformers(monkeypatch):
	for package in ("transformers", "tokenizers"):
		monkeypatch.setitem(sys.modules, package, None)
	study = wb.compare("example:language", ["ort:fp32"], latency=False)
	table = study.generate("ort:fp32", "Ben has 12 black kites. Ivan gives him 5 more.", 28)
	assert table.reference[0] == " Now Ben has 17 black kites."


def test_a_variant_writes_on_its_own_engine_and_the_first_difference_is_counted(study):
	table = study.generate("sim:int4", PROMPTS, 12)
	engine, tokens = wb.build(writer(), "sim:int4"), [2]
	for _ in range(12):
		ids = np.array([tokens])
		tokens.append(engine(ids, np.ones_like(ids))[0, -1].argmax())
	assert table.text[0] == "".join(CHARACTERS[one] for one in tokens[1:]) != table.reference[0]
	shared = os.path.commonprefix([table.text[0], by_hand("c", 12)])  # noqa: RUF071
	assert table.first_difference[0] == len(shared) > 0


@pytest.mark.parametrize(
	"prompts",
	[
		"bc",
		[1, 2],
		[[1, 2]],
		np.array([[1, 2]]),
		{"input_ids": [1, 2], "attention_mask": [1, 1]},
		{"input_ids": np.array([[9, 1, 2]]), "attention_mask": np.array([[0, 1, 1]])},
	],
)
def test_a_prompt_may_come_in_many_forms(study, prompts):
	table = study.generate("ort:fp32", prompts, 4)
	assert (list(table.prompt), list(table.text)) == (["bc"], [by_hand("bc", 4)])


def test_with_no_prompts_it_goes_on_from_half_of_each_first_sample(study):
	halves = [IDS[row, :length] for row, length in enumerate([6, 3, 4, 6])]
	assert list(study.generate("ort:fp32", None, 5).text) == [by_hand(one, 5) for one in halves]


@pytest.mark.parametrize(
	("prompts", "count", "said"),
	[
		([], 4, "list of prompts is empty"),
		([""], 4, "Prompt 0 is empty"),
		(["a", "Z"], 4, "holds 'Z'"),
		([[1], [28]], 4, "Prompt 1 holds token 28"),
		([[0.5]], 4, "must be text or a list of token ids"),
		(["a" * 25], 4, "has 25 tokens, but the model reads at most 24"),
		({"ids": [1]}, 4, "not the model's input 'input_ids'"),
		(7, 4, "must be a list"),
		("a", 0, "max_new_tokens is 0"),
	],
)
def test_bad_prompts_are_refused_with_the_reason(study, prompts, count, said):
	with pytest.raises(wb.WorkbenchError, match=said):
		study.generate("ort:fp32", prompts, count)


def test_a_limit_that_only_the_graph_knows_stops_the_text_and_is_said(study):
	table = study.generate("ort:fp32", ["a", "a" * 20], 10)
	assert list(table.text) == [by_hand("a", 10), by_hand("a" * 20, 5)]
	assert table.note[0] == "" and "reads at most 24 tokens" in table.note[1]


def test_a_fixed_batch_and_length_are_filled():
	table = study_of(spelling(writer(2, 12))).generate("ort:fp32", PROMPTS, 8)
	assert list(table.text) == [by_hand(one, min(8, 13 - len(one))) for one in PROMPTS]
	assert "at most 12" in table.note[1]


def test_a_cache_is_given_empty():
	data = DATA | {"past_key": np.ones((6, 1, 3, 64), "f")}
	table = study_of(spelling(writer(cache="P")), data=data).generate("ort:fp32", "cab", 6)
	assert table.text[0] == by_hand("cab", 6)
	with pytest.raises(wb.WorkbenchError, match="cache of the fixed shape"):
		study_of(writer(cache=3), data=data).generate("ort:fp32")


def test_scores_of_the_last_position_will_do_unless_the_length_is_fixed():
	table = study_of(spelling(writer(last=True))).generate("ort:fp32", "cab", 6)
	assert table.text[0] == by_hand("cab", 6)
	with pytest.raises(wb.WorkbenchError, match="scores only the last"):
		study_of(writer(length=12, last=True)).generate("ort:fp32", [1, 2])


def test_profiles_that_are_too_narrow_are_widened_and_wide_ones_are_kept():
	narrow, wide = (
		wb.Variant("ort", "fp32", name=low, profiles=wb.Profile(dict.fromkeys(DATA, shapes)))
		for low in ("1x12", "1x1")
		for shapes in [(low, "6x12", "6x12")]
	)
	study = study_of(spelling(writer()), narrow, wide)
	for variant, count, rebuilt in [(narrow, 4, True), (wide, 10, False), (wide, 11, True)]:
		table = study.generate(variant, "cab", count)
		assert table.text[0] == by_hand("cab", count) and ("built again" in repr(table)) == rebuilt


def test_nan_logits_are_said_and_never_decoded():
	words = WORDS.copy()
	words[CHARACTERS.index("w")] = 6e4
	words[CHARACTERS.index("v")] = np.nan
	table = study_of(spelling(writer(words=words)), "sim:fp16").generate("sim:fp16", ["ww", "v"], 1)
	assert len(table.reference[0]) == 1 and list(table.text) == ["", ""]
	assert table.first_difference[0] == 0 and "sim:fp16 gives NaN" in table.note[0]
	assert "The reference gives NaN" in table.note[1] and "same" not in repr(table)


def test_without_a_tokenizer_texts_are_token_ids():
	study = study_of(writer())
	table = study.generate("ort:fp32", [[1, 2], "1 2"], 3)
	assert set(table.text) == {" ".join(str(CHARACTERS.index(one)) for one in by_hand("bc", 3))}
	with pytest.raises(wb.WorkbenchError, match="no tokenizer was found"):
		study.generate("ort:fp32", "hello")


def test_the_files_beside_an_export_give_its_words_and_its_end_token(tmp_path):
	tokenizers = pytest.importorskip("tokenizers")
	words = {f"w{at}": at for at in range(28)}
	tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
	tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
	tokenizer.enable_padding(length=9)
	tokenizer.save(str(tmp_path / "tokenizer.json"))
	tokens = [CHARACTERS.index(one) for one in by_hand("bc", 8)]
	(tmp_path / "config.json").write_text('{"model_type": "gpt2", "eos_token_id": 99}')
	settings = {"eos_token_id": [tokens[3]], "num_beams": 4}
	(tmp_path / "generation_config.json").write_text(json.dumps(settings))
	onnx.save(writer(), tmp_path / "model.onnx")
	table = study_of(tmp_path / "model.onnx").generate("ort:fp32", "w1 w2", 8)
	assert table.text[0] == "".join(f" w{one}" for one in tokens[: tokens.index(tokens[3]) + 1])
	assert "leaves out the generation config's num_beams" in repr(table)


def test_a_text_of_only_special_tokens_is_explained(study):
	tokenizers = pytest.importorskip("tokenizers")
	words = {f"<{at}>": at for at in range(28)}
	tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<0>"))
	tokenizer.add_special_tokens(list(words))
	table = study.generate("ort:fp32", [1], 2, tokenizer=tokenizer)
	assert table.text[0] == "" and f"such as <{CHARACTERS.index(by_hand('b', 1))}>" in table.note[0]


def test_a_callable_reference_writes_the_reference_text():
	def backwards(ids, mask):
		return -np.sin((WORDS[ids] + PLACES[: ids.shape[1]]).cumsum(1)) @ HEAD

	table = study_of(spelling(writer()), reference=backwards).generate("ort:fp32", "a", 1)
	assert table.reference[0] == CHARACTERS[backwards(np.array([[0]]), None).argmax()]
	assert table.text[0] == by_hand("a", 1) and table.first_difference[0] == 0


def test_models_that_predict_no_next_token_are_refused_or_flagged(study):
	with pytest.raises(wb.WorkbenchError, match="no input of token ids"):
		wb.compare(mlp(), ["ort:fp32"], latency=False).generate("ort:fp32")
	assert "later tokens" in repr(study_of(writer(ahead=True)).generate("ort:fp32", [1], 4))
	assert "later tokens" not in repr(study.generate("ort:fp32", [1], 4))


def test_it_reports_progress_and_cancel_keeps_the_earlier_texts(study):
	stages = []
	study.generate("ort:fp32", "first", 3, progress=lambda stage, _: stages.append(stage))
	assert {"reference: writing", "ort:fp32: writing"} <= set(stages)
	with pytest.raises(Cancelled):
		study.generate("ort:fp32", "second", progress=lambda at, _: ":" in at and study.cancel())
	assert study.record.generations["ort:fp32"].pairs[0].prompt == "first"


def test_texts_are_saved_and_reported_as_text(study, tmp_path):
	table = study.generate("sim:int4", PROMPTS, 12)
	saved = wb.load_study(study.save(tmp_path / "a.study"))
	pd.testing.assert_frame_equal(saved.generate("sim:int4"), table)
	with pytest.raises(wb.WorkbenchError, match="needs the model"):
		saved.generate("sim:int4", "other")
	page = saved.report(tmp_path / "a.html").read_text()
	assert "big &lt;b&gt;" in page and "big <b>" not in page
