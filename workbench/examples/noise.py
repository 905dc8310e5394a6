"""The denoiser's samples: the fashion example's first pictures, with seeded noise."""

import numpy as np

DEVIATION = 0.2
_COUNT = 128
#: Where the training run's random stream stood. Saved studies check the samples by their hash.
_DRAWN = 25_159_808


def noisy_pictures(clean: np.ndarray) -> np.ndarray:
	"""8-bit pictures, as a camera would give them, with the noise of `torch.randn` at seed 0."""
	clean, stream = clean[:_COUNT], np.random.MT19937()
	stream.state = np.random.RandomState(0).get_state(legacy=False)  # type: ignore[assignment]
	stream.random_raw(_DRAWN, output=False)
	# PyTorch makes 16 normal values at a time, from 24-bit uniform ones, by Box and Muller's rule.
	uniform = (stream.random_raw((clean.size // 16, 2, 8)) % 2**24) / 2**24
	radius, angle = np.sqrt(-2 * np.log(1 - uniform[:, 0])), 2 * np.pi * uniform[:, 1]
	noise = np.hstack([radius * np.cos(angle), radius * np.sin(angle)]).reshape(clean.shape)
	return np.round(np.clip(clean + DEVIATION * noise, 0, 1) * 255).astype(np.uint8)
