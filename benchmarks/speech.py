"""Spoken sentences, from Piper's voice trained on LJ Speech (Keith Ito and Linda Johnson).

The sentences are written as phonemes, so that no phonemizer is needed.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly

RATE = 16_000
_VOICES, _VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# ruff: noqa: RUF001
_PHONEMES = [
	"ðə tɹˈeɪn lˈiːvz ðə stˈeɪʃən æt sˈɛvən ɪnðə mˈɔːɹnɪŋ.",
	"ʃiː bˈɔːt θɹˈiː ɡɹˈiːn ˈæpəlz ænd ɐ lˈoʊf ʌv bɹˈɛd.",
	"plˈiːz klˈoʊz ðə wˈɪndoʊ bᵻfˌɔːɹ ðə ɹˈeɪn bɪɡˈɪnz.",
	"ɐ smˈɔːl ˈɛɹɚ kæn tʃˈeɪndʒ ðɪ ˈænsɚɹ əvə lˈɑːɹdʒ mˈɑːdəl.",
	"ðə tʃˈɪldɹən wˈɔːkt ɐlˈɔŋ ðə ɹˈɪvɚ təðɪ ˈoʊld bɹˈɪdʒ.",
	"wiː mˈɛʒɚd ðə spˈiːd ʌv ˈiːtʃ ˈɛndʒɪn twˈaɪs.",
	"hɪz bɹˈʌðɚ plˈeɪz ðə piˈænoʊ ˈɛvɹi sˈʌndeɪ ˈiːvnɪŋ.",
	"nˈoʊbɑːdi nˈuː wˈaɪ ðə lˈaɪbɹɛɹi wʌz stˈɪl ˈoʊpən.",
]


def spoken_sentences() -> list[np.ndarray]:
	"""Eight waveforms of `RATE` values a second, the same at every call."""
	config = json.loads(Path(hf_hub_download(_VOICES, f"{_VOICE}.json")).read_text("utf-8"))
	voice = onnxruntime.InferenceSession(hf_hub_download(_VOICES, _VOICE))
	numbers = config["phoneme_id_map"]
	no_noise = np.array([0, 1, 0], "f")  # the noise, the length and the noise of the durations
	waves = []
	for phonemes in _PHONEMES:
		ids = [number for sign in "_".join(f"^{phonemes}$") for number in numbers[sign]]
		feeds = {"input": np.array([ids]), "input_lengths": np.array([len(ids)])}
		wave = voice.run(None, feeds | {"scales": no_noise})[0].ravel()
		waves.append(resample_poly(wave, RATE, config["audio"]["sample_rate"]))
	return waves
