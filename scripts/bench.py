"""Measure anesplit at full size, and print each ratio beside its peer and its target.

Usage: bench.py CHECKPOINT WORK_DIR [PART ...]

CHECKPOINT is a Gemma 4 E2B or E4B as released; its weights may be random. WORK_DIR needs 20 GB on
a real disk, and keeps a bundle and a GGUF file between runs. Run it on an otherwise idle Linux
machine, with llama.cpp on the PATH and scripts/requirements-full.txt installed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bench_peers

ROOT = Path(__file__).resolve().parent.parent
DECODE_TOKENS = 16

Metrics = dict[str, dict[str, float]]


def row(what: str, ours: str, peer: str, ratio: float | None, target: str) -> None:
    print(f"| {what} | {ours} | {peer} | {'' if ratio is None else f'{ratio:.4g}'} | {target} |")
    sys.stdout.flush()


class Bench:
    """One method for each part."""

    def __init__(self, checkpoint: Path, work: Path) -> None:
        self.checkpoint, self.work = checkpoint.resolve(), work.resolve()
        self.binary, self.bundle = self.work / "anesplit", self.work / "bundle"
        self.work.mkdir(parents=True, exist_ok=True)
        subprocess.run(["go", "build", "-o", self.binary, "./cmd/anesplit"], cwd=ROOT, check=True)

    def go(self, package: str, pattern: str, length: str) -> Metrics:
        """Run Go benchmarks, and return their metrics by benchmark and unit."""
        env = os.environ | {
            "ANESPLIT_BENCH_SOURCE": str(self.checkpoint),
            "ANESPLIT_BENCH_BUNDLE": str(self.bundle),
            "ANESPLIT_PYTHON": sys.executable,
            "TMPDIR": str(self.work),
        }
        command = ["go", "test", package, "-run=^$", "-bench", pattern, "-benchtime", length]
        output = subprocess.check_output([*command, "-timeout=1h"], cwd=ROOT, env=env, text=True)
        print(output, file=sys.stderr)
        lines = (line.split() for line in output.splitlines() if line.startswith("Benchmark"))
        return {
            name.rsplit("-", 1)[0].split("/")[-1]: dict(
                zip(rest[1::2], map(float, rest[::2]), strict=True)
            )
            for name, _, *rest in lines
        }

    def anesplit(self, *args: object) -> tuple[Any, float, float]:
        """Run a command; return its JSON, its wall time, and its peak anonymous memory in MB."""
        result, peak, start = self.work / "result.json", 0.0, time.perf_counter()
        with result.open("w") as out:
            process = subprocess.Popen([self.binary, *map(str, args), "--json", "-q"], stdout=out)
            while process.poll() is None:
                for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                    if line.startswith("RssAnon:"):
                        peak = max(peak, int(line.split()[1]) * 1024 / 1e6)
                time.sleep(0.02)
        if process.returncode != 0:
            sys.exit(f"anesplit {args[0]} exited {process.returncode}; see {result}")
        return json.loads(result.read_text()), time.perf_counter() - start, peak

    def make_bundle(self, *options: object) -> None:
        self.anesplit("convert", self.checkpoint, "-o", self.bundle, "--force", *options)

    def palettize(self) -> None:
        for dtype, m in self.go("./palettize", "AgainstCoreMLTools", "1s").items():
            theirs, times = m["coremltools-ns/weight"], m["x-faster"]
            ours, peer = f"{theirs / times:.2f} ns a weight", f"coremltools, {theirs:.0f} ns"
            row(f"Palettizing {dtype}, speed", ours, peer, times, "≥ 100")
            row(f"Palettizing {dtype}, error", "", "coremltools", m["x-squared-error"], "≤ 1.001")

    def kernel(self) -> None:
        levels = self.go("./internal/kernel", "MatVec/4bit-6144x1536", "300ms")
        plain = next(iter(levels.values()))["Gweights/s"]
        for level, m in list(levels.items())[1:]:
            ours, peer = f"{m['Gweights/s']:.1f} G weights/s", f"plain Go, {plain:.1f}"
            row(f"4-bit kernel, {level}", ours, peer, m["x-plain"], "≥ 5")

    def convert(self) -> None:
        (m,) = self.go("./split", "ConvertAgainstFloor", "3x").values()
        ours, floor = f"{m['convert-s']:.1f} s", f"the floor, {m['floor-s']:.1f} s"
        row("convert, time", ours, floor, m["x-floor"], "≤ 1.5")
        row("convert, peak resident", f"{m['peak-MB']:.0f} MB", "", None, "≤ 512 MB")
        row("convert --prefill 512", "", "without", m["x-with-prefill"], "≤ 1.1")

    def cores(self) -> None:
        """Pin the process: with --jobs 1 alone, hashing and the kernel still use other cores."""
        allowed, out = sorted(os.sched_getaffinity(0)), self.work / "pinned"

        def seconds(cores: int) -> float:
            os.sync()
            os.sched_setaffinity(0, allowed[:cores])
            _, wall, _ = self.anesplit("convert", self.checkpoint, "-o", out)
            os.sched_setaffinity(0, allowed)
            shutil.rmtree(out)
            return wall

        runs = [(seconds(1), seconds(2)) for _ in range(3)]
        one, two = map(statistics.median, zip(*runs, strict=True))
        row("convert, two cores", f"{two:.1f} s", f"one core, {one:.1f} s", one / two, "≥ 1.7")

    def run(self) -> None:
        self.make_bundle("--prefill", 512)
        steps = self.go("./runtime/cpu", "Decode/(start|full-context)", "20x")
        for when, m in steps.items():
            ours, peer = f"{m['step-ms']:.1f} ms", f"the bare kernel, {m['kernel-ms']:.1f} ms"
            row(f"Decode step, {when}", ours, peer, m["step/kernel"], "≤ 2")
        (m,) = self.go("./runtime/cpu", "Start", "3x").values()
        ours = f"{m['first-token-ms']:.0f} ms"
        row("Start to first token", ours, "a decode step", m["first-token/step"], "≤ 20")
        (m,) = self.go("./runtime/cpu", "Prefill/full-batch", "1x").values()
        ours = f"{m['prefill-ms'] / 1000:.1f} s"
        row("512-token prompt, speed", ours, "without prefill", m["speed-up"], "≥ 2")
        _, _, memory = self.anesplit("run", self.bundle, "-p", "sea " * 600, "-n", 8)
        row("run, anonymous memory", f"{memory:.0f} MB", "", None, "≤ 600 MB")

    def decode_rate(self) -> float:
        result, _, _ = self.anesplit("bench", self.bundle, "--prompt-tokens=1", "-n", DECODE_TOKENS)
        return float(result["decode_tokens_per_second"])

    def llama(self) -> None:
        self.make_bundle()
        model = bench_peers.q4_0(self.checkpoint, self.work)
        pairs = [
            (self.decode_rate(), bench_peers.llama_cpp_tokens_per_second(model, DECODE_TOKENS))
            for _ in range(3)
        ]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        peer = f"llama.cpp Q4_0, {theirs:.1f}"
        row("Decode speed", f"{ours:.1f} tokens/s", peer, ours / theirs, "≥ 0.6")

    def verify(self) -> None:
        self.make_bundle()
        result, seconds, memory = self.anesplit("verify", self.bundle, "--source", self.checkpoint)
        tokens = result["text"]["tokens"]
        own = tokens / self.decode_rate()
        theirs = bench_peers.transformers_seconds(self.checkpoint, tokens)
        peer = f"twice transformers' {theirs:.1f} s, plus the bundle's run of {own:.1f} s"
        what = f"verify --source, {tokens} tokens"
        row(what, f"{seconds:.1f} s", peer, seconds / (2 * theirs + own), "≤ 1")
        row("verify, anonymous memory", f"{memory:.0f} MB", "", None, "≤ 4 GB")


def main() -> None:
    parts = ["palettize", "kernel", "convert", "cores", "run", "llama", "verify"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    bench, parts = Bench(args.checkpoint, args.work), args.parts or parts
    print("| What | anesplit | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for part in parts:
        measure: Callable[[], None] = getattr(bench, part)
        measure()


if __name__ == "__main__":
    main()
