"""Puts kernels through the compilers of platforms that are not at hand.

Set BEVY_INFER_DUMP to a folder, run tests or models, and give that folder here. Kernels of the
matrix tier are left out, since it is for Vulkan alone.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Complaints = Iterator[str]

VALIDATE = """async (source) => {
    window.device ??= await (await navigator.gpu.requestAdapter()).requestDevice();
    const info = await device.createShaderModule({ code: source }).getCompilationInfo();
    const errors = info.messages.filter((message) => message.type == "error");
    return errors.map((error) => `line ${error.lineNum}: ${error.message}`).join("\\n");
}"""


def naga(kernels: list[Path]) -> Complaints:
    """Translates to MSL and HLSL, as wgpu does on Metal and on DX12 with its oldest compiler."""

    def translate(kernel: Path) -> str:
        with tempfile.TemporaryDirectory() as folder:
            outputs = [f"{folder}/kernel.metal", f"{folder}/kernel.hlsl"]
            command = ["naga", "--metal-version", "2.1", "--shader-model", "51", str(kernel)]
            done = subprocess.run([*command, *outputs], capture_output=True, text=True)
        return done.stderr or "naga failed" if done.returncode else ""

    with ThreadPoolExecutor() as pool:
        yield from pool.map(translate, kernels)


def tint(kernels: list[Path]) -> Complaints:
    """Validates in Chromium, whose compiler is stricter than naga."""
    from chromium import chromium

    with chromium() as browser:
        page = browser.new_page()
        # WebGPU needs a secure context, which a blank page is not.
        page.goto(kernels[0].resolve().parent.as_uri())
        for kernel in kernels:
            yield page.evaluate(VALIDATE, kernel.read_text())


COMPILERS: dict[str, Callable[[list[Path]], Complaints]] = {"naga": naga, "tint": tint}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler", choices=COMPILERS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*.wgsl"))
    kernels = [file for file in files if "wgpu_cooperative_matrix" not in file.read_text()]
    if not kernels:
        sys.exit(f"there are no kernels in {arguments.folder}")
    complaints = zip(kernels, COMPILERS[arguments.compiler](kernels), strict=True)
    refused = [f"{kernel}: {complaint}" for kernel, complaint in complaints if complaint]
    print(*refused, f"{arguments.compiler} refused {len(refused)} of {len(kernels)}", sep="\n")
    sys.exit(bool(refused))


if __name__ == "__main__":
    main()
