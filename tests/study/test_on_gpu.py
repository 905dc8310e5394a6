import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.gpu


def test_a_study_on_tensorrt_has_true_fp32_beside_tf32_and_exports_an_engine_that_loads(tmp_path):
    model = wb.load("example:fashion")
    study = wb.compare(model, ["trt:fp32", "trt:tf32", "trt:fp16", "trt:fp8", "sim:fp8"])
    table, latency = study.table(), study.latency().set_index("variant")
    assert set(table["status"]) == {"ok"}, table["note"].tolist()
    errors = table["rel_error"]
    assert errors["trt:fp32"] < 1e-5 < errors["trt:tf32"] < 2e-3
    assert errors["trt:fp8"] == pytest.approx(errors["sim:fp8"], rel=0.25)
    assert table.loc[["trt:fp32", "trt:tf32"], "effective"].tolist() == ["fp32", "tf32"]
    assert latency.loc["trt:fp16", "end_to_end_ms"] != latency.loc["trt:fp16", "median_ms"]

    engine = wb.load_engine(study.export("trt:fp16", tmp_path / "half.engine"))
    got = engine(model.samples["image"][study.sample_indices])
    np.testing.assert_allclose(got, study.outputs("trt:fp16")["logits"], atol=0.1)
