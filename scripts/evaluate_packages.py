"""Evaluate Core ML packages with coremltools and numpy, for the interpreter's tests.

Usage: evaluate_packages.py EVALUATOR_DIR < JOBS > RESULTS

EVALUATOR_DIR holds mil_eval.py. JOBS is a JSON list of {"package", "inputs"}, and
RESULTS a list of the outputs of each. Tensors go by name, as base64 of float32.
"""

import base64
import contextlib
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def evaluate(evaluator: Any, package: str, inputs: dict[str, str]) -> dict[str, str]:
    chunk = evaluator.Chunk(Path(package))
    features = {
        name: np.frombuffer(base64.b64decode(inputs[name]), "<f4").reshape(var.shape)
        for name, var in chunk.function.inputs.items()
    }
    return {
        name: base64.b64encode(np.asarray(value, "<f4").tobytes()).decode()
        for name, value in chunk.predict(features).items()
    }


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    with contextlib.redirect_stdout(sys.stderr):
        evaluator = importlib.import_module("mil_eval")
        results = [evaluate(evaluator, **job) for job in json.load(sys.stdin)]
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
