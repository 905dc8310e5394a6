"""DETR's changed boxes against transformers' post-processing, and its mAP against pycocotools'.

    python -m benchmarks.detection [VARIANT...]

The photographs differ in shape, so each is padded and has a `pixel_mask`. They are model-labelled:
the true boxes are those that DETR finds in fp32 in the mirror image. The mAP therefore checks the
arithmetic, and says nothing of DETR's quality.
"""

import contextlib
import io
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

import workbench as wb
from benchmarks import assets, timm_resnet

DETR = "facebook/detr-resnet-50"
THRESHOLD, SIDE = 0.5, 384
_PHOTOGRAPHS = [
	*(f"skimage/data/{name}.png" for name in ("astronaut", "coffee", "camera", "chelsea")),
	*(f"skimage/data/{name}" for name in ("motorcycle_left.png", "rocket.jpg", "coins.png")),
	*(f"sklearn/datasets/images/{name}.jpg" for name in ("china", "flower")),
]

#: What `post_process_object_detection` gives for each picture.
Found = list[dict[str, torch.Tensor]]
#: The sample, the class and the score.
Box = tuple[int, str, float]


def detr() -> torch.nn.Module:
	"""With its backbone in transformers' own ResNet, as timm's would need torchvision."""
	config = transformers.DetrConfig.from_pretrained(assets.location(DETR))
	config.backbone_config = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
	model = assets._pretrained(transformers.DetrForObjectDetection, DETR, config=config)
	local = Path(assets.location(DETR), "model.safetensors")
	weights = load_file(local if local.is_file() else hf_hub_download(DETR, local.name))
	prefix, backbone = "model.backbone.conv_encoder.model.", {}
	for name in [name for name in weights if name.startswith(prefix)]:
		renamed = name.removeprefix(prefix)
		for old, new in timm_resnet._RENAMES:
			renamed = re.sub(old, new, renamed)
		backbone[renamed.removeprefix("resnet.")] = weights[name]
	model.model.backbone.model.load_state_dict(backbone)
	return model.eval()


def sized(boxes: torch.Tensor) -> np.ndarray:
	"""COCO's left, top, width and height."""
	return torch.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).double().numpy()


def unmatched(ours: Found, theirs: Found, names: dict[int, str]) -> list[Box]:
	"""The boxes of `ours` that a largest matching leaves out, with pycocotools' IoU."""
	found = []
	for sample, (one, other) in enumerate(zip(ours, theirs, strict=True)):
		partners = np.full(len(one["labels"]), -1)
		if len(one["labels"]) and len(other["labels"]):
			crowds = [0] * len(other["labels"])
			near = coco_mask.iou(sized(one["boxes"]), sized(other["boxes"]), crowds) >= 0.5
			alike = (one["labels"][:, None] == other["labels"]).numpy()
			partners = maximum_bipartite_matching(csr_array(near & alike), perm_type="column")
		found += [
			(sample, names[int(one["labels"][at])], float(one["scores"][at])) for at in np.flatnonzero(partners < 0)
		]
	return sorted(found)


def reported(study: wb.Study, variant: str, side: str) -> list[Box]:
	changes = study.changes(variant).dropna(subset=side)
	return sorted((one["sample"], one[side], one[f"score_{side}"]) for _, one in changes.iterrows())


def coco_map(truths: Found, found: Found) -> float:
	def entries(pictures: Found) -> list[dict[str, Any]]:
		return [
			{"image_id": at, "category_id": int(number), "bbox": list(box), "score": float(score)}
			for at, one in enumerate(pictures)
			for box, number, score in zip(sized(one["boxes"]), one["labels"], one["scores"], strict=True)
		]

	true = [
		one | {"id": at, "iscrowd": 0, "area": one["bbox"][2] * one["bbox"][3]}
		for at, one in enumerate(entries(truths), 1)
	]
	with contextlib.redirect_stdout(io.StringIO()):
		coco = COCO()
		coco.dataset = {
			"info": {},
			"images": [{"id": at} for at in range(len(truths))],
			"categories": [{"id": number} for number in range(91)],
			"annotations": true,
		}
		coco.createIndex()
		evaluation = COCOeval(coco, coco.loadRes(entries(found)), "bbox")
		evaluation.evaluate()
		evaluation.accumulate()
		evaluation.summarize()
	return float(evaluation.stats[0])


def main(variants: list[str | wb.Variant]) -> int:
	model = detr()
	processor = transformers.DetrImageProcessorPil(size={"max_height": SIDE, "max_width": SIDE})
	photographs = [Image.open(assets._installed(path)).convert("RGB") for path in _PHOTOGRAPHS]
	inputs = processor(photographs, return_tensors="pt")
	mask = inputs["pixel_mask"]
	sizes = torch.stack([mask[:, :, 0].sum(1), mask[:, 0].sum(1)], dim=1)

	def post_process(outputs: Any, threshold: float) -> Found:
		tensors = {name: torch.as_tensor(outputs[name]) for name in ("logits", "pred_boxes")}
		return processor.post_process_object_detection(SimpleNamespace(**tensors), threshold, sizes)

	with torch.no_grad():
		mirrored = model(**processor(list(map(ImageOps.mirror, photographs)), return_tensors="pt"))
	mirrored["pred_boxes"][..., 0] = 1 - mirrored["pred_boxes"][..., 0]
	truths = post_process(mirrored, THRESHOLD)
	data = {name: tensor.numpy() for name, tensor in inputs.items()}
	study = wb.compare(
		model,
		variants,
		data=data,
		labels=[{key: one[key].numpy() for key in ("boxes", "labels")} for one in truths],
		calibration=data,
		latency=False,
		progress=False,
	)
	task = study.record.task
	print(f"{len(photographs)} photographs. The task is {task.name}, as {task.evidence}.")
	table, names = study.table(), model.config.id2label
	before = post_process(study.outputs(table.index[0]), THRESHOLD)
	met, changes = [task.name == "detection"], 0
	for variant, row in table.iterrows():
		after = post_process(study.outputs(variant), THRESHOLD)
		expected = coco_map(truths, post_process(study.outputs(variant), 0))
		print(f"{variant}: mAP {row.score:.6f}, and by pycocotools {expected:.6f}")
		met.append(abs(row.score - expected) < 1e-6)
		if variant == table.index[0]:
			continue
		counts = [sum(len(one["labels"]) for one in side) for side in (before, after)]
		lost, gained = unmatched(before, after, names), unmatched(after, before, names)
		harm = (len(lost) + len(gained)) / sum(counts)
		print(
			f"  {counts[0]} boxes become {counts[1]}. Harm {row.harm:.4f} ({row.harm_low:.4f} to "
			f"{row.harm_high:.4f}, {row.judgement}), and by transformers' boxes {harm:.4f}"
		)
		met.append(abs(row.harm - harm) < 1e-9)
		for word, side, boxes in (("lost", "before", lost), ("gained", "after", gained)):
			ours = reported(study, variant, side)
			# Where two boxes of a class overlap one, either may be called the odd one out.
			met.append([box[:2] for box in ours] == [box[:2] for box in boxes])
			print(f"  {word}: {len(ours)}, and by transformers' boxes {len(boxes)}")
		changes += len(lost) + len(gained)
	if not changes:
		print("No variant changes a box, so the changes were not checked.")
	print("Every check holds." if all(met) and changes else "A check FAILS.")
	return 0 if all(met) and changes else 1


if __name__ == "__main__":
	unsmoothed = wb.Variant("sim", "int8", version=1, name="sim:int8")
	sys.exit(main([*sys.argv[1:]] or ["sim:bf16", unsmoothed]))
