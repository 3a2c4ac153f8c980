"""Checks the `stylize_image` example against ONNX Runtime, for each shipped style.

With default settings each style must get half precision, and 99.9% of its pixels must be within
2/255 of ONNX Runtime's, at an even and at an odd size.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image, ImageOps

ROOT = Path(__file__).resolve().parent.parent
SIZES = [(400, 300), (397, 291)]
TOLERANCE = 2
REQUIRED_SHARE = 0.999


def reference(model: Path, picture: Image.Image) -> NDArray[np.float32]:
    """What ONNX Runtime makes of `picture`, as rows of RGB from 0 to 255."""
    pixels = np.asarray(picture, dtype=np.float32).transpose(2, 0, 1)[None] / 255
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (styled,) = session.run(None, {session.get_inputs()[0].name: pixels})
    return np.asarray(styled[0].transpose(1, 2, 0).clip(0, 1) * 255, dtype=np.float32)


def stylize(model: Path, picture: Image.Image) -> tuple[NDArray[np.float32], str]:
    """What the example makes of `picture`, and the precision that it chose."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.png"), Path(folder, "out.png")
        picture.save(source)
        command = ["cargo", "run", "-q", "--example", "stylize_image", "--", str(model)]
        run = subprocess.run([*command, source, target], cwd=ROOT, capture_output=True, text=True)
        if run.returncode != 0:
            sys.exit(run.stderr)
        precision = run.stdout.partition("precision: ")[2].split()[0]
        return np.asarray(Image.open(target), dtype=np.float32), precision


def main() -> None:
    """Prints a line for each case, and exits with status 1 unless all of them pass."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+", type=Path, help="photos or rendered frames")
    pictures: list[Path] = parser.parse_args().pictures
    models = sorted((ROOT / "assets/models").glob("*.onnx"))
    if not models:
        sys.exit("there are no models in assets/models")

    failures = 0
    for model in models:
        for path in pictures:
            for width, height in SIZES:
                picture = ImageOps.fit(Image.open(path).convert("RGB"), (width, height))
                styled, precision = stylize(model, picture)
                errors = np.abs(styled - reference(model, picture)).max(axis=2)
                share = float((errors <= TOLERANCE).mean())
                passed = share >= REQUIRED_SHARE and precision == "half"
                failures += not passed
                print(
                    f"{'ok' if passed else 'FAILED'}: {model.stem} on {path.name} at "
                    f"{width}x{height}, {precision} precision, {share:.3%} of pixels within "
                    f"{TOLERANCE}/255, worst {errors.max():.2f}/255",
                    flush=True,
                )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
