"""Models that put the widget in awkward spots."""

import numpy as np
import onnx

from tests.graphs import model_from_text


def write_endless_in_bf16(folder):
    """A model that returns at once, except in bf16, which rounds 257 to 256 and loops for days."""
    model = model_from_text(
        """g (float[N,4] x) => (float[N,4] y) {
            gap = Sub(x, base)
            lost = Sub(one, gap)
            worst = ReduceMax<keepdims=0>(lost)
            whole = Cast<to=7>(worst)
            turns = Mul(whole, many)
            y = Loop(turns, always, x) <body = body (int64 i, bool go, float[N,4] value)
                => (bool again, float[N,4] next) { again = Identity(go)\n next = Neg(value) }>
        }""",
        base=np.float32(256),
        one=np.float32(1),
        many=np.int64(10**13),
        always=np.array(True),
    )
    onnx.save(model, folder / "endless.onnx")
    np.save(folder / "endless.npy", np.full((4, 4), 257, "f"))
    return folder / "endless.onnx", folder / "endless.npy"
