"""Tiny transformers folders, and the real Hub client against a Hub of our own."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from scipy.io import wavfile

import workbench as wb
from tests.generation.test_transformers import gpt2, heard, numbers, torch, transformers, whisper
from tests.models.test_onnx_sources import save_with_external_weights
from tests.widgets.driver import User
from workbench.models.pretrained import find_part
from workbench.models.processing import processor_of
from workbench.models.pytorch.contents import Contents

TEXTS = ["good film", "<b>bad</b>", "film " * 20]


def save_bert(folder, kind):
	words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "b"]
	transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(folder)
	settings = {"max_position_embeddings": 12, "initializer_range": 1.0}
	config = transformers.BertConfig(
		vocab_size=9, hidden_size=12, num_hidden_layers=1, id2label={0: "NO", 1: "YES"}, **settings
	)
	kind(config).save_pretrained(folder)
	return str(folder)


def answers(model):
	return wb.build(model, "ort:fp32")(**processor_of(model).texts(TEXTS).feeds)


def test_clicks_study_a_folder_on_a_table_and_the_study_reopens(tmp_path):
	folder = save_bert(tmp_path / "bert", transformers.BertForSequenceClassification)
	told = transformers.pipeline("text-classification", folder)(TEXTS, truncation=True, max_length=12)
	rows = [f"x,{text},{one['label']}" for text, one in zip(TEXTS, told, strict=True)]
	(table := tmp_path / "t.csv").write_text("\n".join(["text,said,truth", *rows]))
	user = User(wb.Workbench(folder))
	assert user.bench.wait(240)
	user.click("Data")
	user.choose("File")
	for label, typed in (("Data file", str(table)), ("Input column", "said")):
		user.set(label, typed)
	user.set("Label column", "truth")
	assert "<b>bad</b>" in user.text and "cut to 12 tokens" in user.text
	user.tick_only("ort:fp32")
	user.click("Run")
	assert (user.bench.study.table().score == 1).all()
	user.assert_code_gives_the_table()
	user.bench.study.save(tmp_path / "s.study")
	moved = shutil.move(folder, tmp_path / "moved")
	assert wb.load_study(tmp_path / "s.study", moved, TEXTS).live
	best = answers(wb.load(moved)).logits
	assert np.allclose(torch.tensor(best).softmax(1).amax(1), [one["score"] for one in told], atol=1e-4)


def test_a_sentence_model_pools_only_its_real_tokens(tmp_path):
	folder = save_bert(tmp_path, transformers.BertForMaskedLM)
	steps = [{"type": f"st.{kind}", "path": "p"} for kind in ("Transformer", "Pooling", "Normalize")]
	(tmp_path / "modules.json").write_text(json.dumps(steps))
	(tmp_path / "p").mkdir()
	(tmp_path / "p/config.json").write_text('{"pooling_mode_mean_tokens": true}')
	mean = np.mean(transformers.pipeline("feature-extraction", folder)(TEXTS[0])[0], 0)
	got = answers(wb.load(folder))["sentence_embedding"][0]
	assert np.allclose(got, mean / np.linalg.norm(mean), atol=1e-4)


def test_a_loaded_whisper_reads_its_own_transcripts(tmp_path):
	module = whisper(language="de")
	extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
	extractor.save_pretrained(tmp_path)
	module.name_or_path = str(tmp_path)
	wave = np.sin(np.arange(9000, dtype="f"))
	wavfile.write(tmp_path / "a.wav", 16_000, wave)
	study = wb.compare(module, ["ort:fp32"], data=tmp_path, latency=False)
	feeds = processor_of(wb.load(module)).audio([wave]).feeds
	tokens = heard(module, extractor(wave, return_tensors="pt").input_features, 16)
	assert feeds["decoder_input_ids"][0, :8].tolist() == tokens[:8]
	assert numbers(study.generate("ort:fp32", None, 4).text) == [tokens[4:8]]
	assert not module._forward_hooks


def test_a_writer_is_known_again_in_another_process():
	module = gpt2()
	digest = Contents(module).digest
	module.generation_config._original_object_hash += 1
	assert Contents(module).digest == digest


def test_a_folders_code_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
	monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
	config = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
	(tmp_path / "config.json").write_text(json.dumps(config))
	(tmp_path / "model.safetensors").touch()
	(tmp_path / "own.py").write_text("raise OSError('it ran')")
	for trusted, said in ((False, "none was run"), (True, "it ran")):
		with pytest.raises(wb.WorkbenchError, match=said):
			wb.load(tmp_path, trust_remote_code=trusted)


def test_a_tokenizers_code_and_a_pickle_do_not_run_unasked(tmp_path, monkeypatch):
	monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
	folder, mark = save_bert(tmp_path, transformers.BertModel), tmp_path / "ran"

	class Touching:
		def __reduce__(self):
			return open, (str(mark), "w")

	(tmp_path / "model.safetensors").unlink()
	torch.save(Touching(), tmp_path / "pytorch_model.bin")
	with pytest.raises(wb.WorkbenchError):
		wb.load(folder)
	(tmp_path / "own.py").write_text(f"open({str(mark)!r}, 'w')")
	own = {"tokenizer_class": "T", "auto_map": {"AutoTokenizer": ["own.T", None]}}
	(tmp_path / "tokenizer_config.json").write_text(json.dumps(own))
	find_part("tokenizer", folder)
	assert not mark.exists()
	find_part("tokenizer", folder, trust_remote_code=True)
	assert mark.exists()


def test_the_hub_gives_only_what_is_needed_or_a_reason(tmp_path, monkeypatch):
	from huggingface_hub import constants

	graph = save_with_external_weights(tmp_path)
	files = {"onnx/model.onnx": graph.read_bytes(), "config.json": b"{}", "x.py": b""}
	files |= {"onnx/weights.data": (tmp_path / "weights.data").read_bytes(), "onnx/big.onnx": b""}
	listed = [{"type": "file", "oid": "", "path": name, "size": len(one) or 2**40} for name, one in files.items()]
	refused = {"/a/shut/resolve": "GatedRepo", "/a/gone": "RepoNotFound", "/v9": "RevisionNotFound"}

	class Hub(BaseHTTPRequestHandler):
		def do_GET(self):
			code = next((code for part, code in refused.items() if part in self.path), "")
			body = json.dumps(listed if "/tree/" in self.path else {"id": "a/b"}).encode()
			body = files.get(self.path.split("/", 5)[-1], body)
			self.send_response(404 if code else 200)
			headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40}
			for header in (headers | dict.fromkeys(["ETag", "Content-Length"], len(body))).items():
				self.send_header(*header)
			self.end_headers()
			self.wfile.write(body * (self.command == "GET"))

		do_HEAD = do_GET

	with HTTPServer(("127.0.0.1", 0), Hub) as server:
		threading.Thread(target=server.serve_forever, daemon=True).start()
		address = f"http://127.0.0.1:{server.server_port}"
		monkeypatch.setattr(constants, "ENDPOINT", address)
		monkeypatch.setattr(
			constants,
			"HUGGINGFACE_CO_URL_TEMPLATE",
			address + "/{repo_id}/resolve/{revision}/{filename}",
		)
		monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
		assert "onnx/model.onnx" in wb.load("hf:a/b").notes[0]
		for name, said in {
			"shut": "is gated",
			"gone": "not on the Hub",
			"b@v9": "no revision 'v9'",
			"b/onnx/big.onnx": "limit is 64 GiB",
			"b/onnx/modl.onnx": "Did you mean",
		}.items():
			with pytest.raises(wb.WorkbenchError, match=said):
				wb.load(f"hf:a/{name}")
		server.shutdown()
	assert wb.load("hf:a/b").fingerprint == wb.load(graph).fingerprint
	with pytest.raises(wb.WorkbenchError, match="Check the network"):
		wb.load("hf:a/other")
