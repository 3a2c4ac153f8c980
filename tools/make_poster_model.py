"""Writes the model of the `custom_operator` example: two operators that ONNX does not have."""

from pathlib import Path

import onnx.parser

MODEL = """
<ir_version: 8, opset_import: ["": 17, "com.example": 1]>
poster (float[1, 3, height, width] image) => (float[1, 3, height, width] result) {
    flat = com.example.Kuwahara <radius = 4> (image)
    result = com.example.Posterize <levels = 6> (flat)
}
"""

if __name__ == "__main__":
    path = Path(__file__).resolve().parent.parent / "assets/custom_operator/poster.onnx"
    path.write_bytes(onnx.parser.parse_model(MODEL).SerializeToString())
