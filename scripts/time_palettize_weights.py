"""Time coremltools' palettize_weights on one matrix, for BenchmarkAgainstCoreMLTools.

Usage: time_palettize_weights.py FILE COLUMNS BITS GROUP_SIZE

FILE holds raw fp16 values. Prints the CPU seconds and the squared error as JSON.
"""

import json
import sys
import time
from typing import Any

import coremltools as ct
import coremltools.optimize.coreml as optimize
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from numpy.typing import NDArray


def conv_model(weight: NDArray[np.float16]) -> Any:
    """Return a model that is a single 1x1 conv."""

    def conv(x: Any) -> Any:
        return mb.conv(x=x, weight=weight)

    inputs = [mb.TensorSpec((1, weight.shape[1], 1, 1), dtype=types.fp16)]
    program = mb.program(input_specs=inputs, opset_version=ct.target.iOS18)(conv)
    return ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)


def main() -> None:
    columns, bits, group_size = map(int, sys.argv[2:])
    weight = np.fromfile(sys.argv[1], dtype=np.float16).reshape(-1, columns, 1, 1)
    model = conv_model(weight)
    config = optimize.OpPalettizerConfig(
        mode="kmeans",
        nbits=bits,
        granularity="per_grouped_channel",
        group_size=group_size,
    )
    start = time.process_time()
    palettized = optimize.palettize_weights(model, optimize.OptimizationConfig(config))
    seconds = time.process_time() - start
    dense = optimize.decompress_weights(palettized)
    (stored,) = optimize.get_weights_metadata(dense).values()
    error = np.square(stored.val.astype(np.float64) - weight).sum()
    print(json.dumps({"seconds": seconds, "squared_error": float(error)}))


if __name__ == "__main__":
    main()
