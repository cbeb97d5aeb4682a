"""Times shaderserve beside ONNX Runtime's WebGPU provider on the same adapter, and prints a Markdown table."""

import argparse
import re
import sys

import onnxruntime

from benchmarks import comparisons, cuda, engine, serving
from benchmarks.runners import device

SUITES = [
    comparisons.models,
    cuda.models,
    comparisons.narrow_models,
    comparisons.decoding,
    comparisons.operators,
    engine.bandwidth,
    engine.product,
    cuda.product,
    engine.new_lengths,
    engine.memory,
    serving.overhead,
    serving.throughput,
    serving.scaling,
    serving.start,
    serving.recovery,
]

parser = argparse.ArgumentParser(
    prog="scripts/benchmark", description=__doc__, epilog="Exits with 1 if results differ."
)
parser.add_argument("only", nargs="?", default="", metavar="REGEX", help="the rows to measure, such as 'model minilm'")
selected = re.compile(parser.parse_args().only, re.IGNORECASE).search

print(f"{device().info.name}, {device().info.driver}; ONNX Runtime {onnxruntime.__version__}\n")
print("| Work | Measured | Target | Met |\n| --- | --- | --- | --- |")
agreed = True
for suite in SUITES:
    for row in suite(selected):
        print(
            f"| {row.work} | {row.figure} | {row.target} | { {True: 'yes', False: 'no', None: ''}[row.met] } |",
            flush=True,
        )
        agreed &= row.agrees
sys.exit(not agreed)
