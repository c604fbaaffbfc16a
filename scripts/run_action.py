"""Lint and run action.yml without GitHub.

`lint` prints the action's steps as a workflow, the only form that actionlint reads.
`run FOLDER NAME=VALUE...` runs its shell steps with those inputs in the current folder,
as a runner would, and leaves the job summary and a file for each output in FOLDER.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped, unused-ignore]

ROOT = Path(__file__).resolve().parent.parent
EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
EVEN_AFTER_FAILURE = "${{ !cancelled() }}"
# What `shell: bash` means to a runner.
BASH = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]


def as_workflow(action: dict[str, Any]) -> dict[str, Any]:
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {
        "runs-on": "ubuntu-latest",
        "outputs": {name: output["value"] for name, output in action["outputs"].items()},
        "steps": action["runs"]["steps"],
    }
    return {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}


def expand(text: str, context: dict[str, str]) -> str:
    """An output that no step has set is empty, as on a runner. actionlint finds misspelt names."""
    return EXPRESSION.sub(lambda match: context.get(match[1], ""), text)


def run_step(step: dict[str, Any], context: dict[str, str], folder: Path) -> int:
    if EXPRESSION.search(step["run"]):
        sys.exit(
            f"the step {step['name']!r} expands an expression as shell text; pass it through env"
        )
    if step["shell"] != "bash" or step.get("if", EVEN_AFTER_FAILURE) != EVEN_AFTER_FAILURE:
        sys.exit(
            f"the step {step['name']!r} has a shell or a condition that this script does not know"
        )
    outputs = folder / "step-outputs"
    outputs.write_text("")
    env = {
        **os.environ,
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_OUTPUT": str(outputs),
        "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        "RUNNER_TEMP": str(folder),
        **{name: expand(value, context) for name, value in step.get("env", {}).items()},
    }
    code = subprocess.run([*BASH, step["run"]], env=env, check=False).returncode
    for line in outputs.read_text().splitlines():
        name, value = line.split("=", 1)
        context[f"steps.{step['id']}.outputs.{name}"] = value
    return code


def run(action: dict[str, Any], folder: Path, given: list[str]) -> int:
    """Returns the exit code of the first step that fails."""
    context = {f"inputs.{name}": spec.get("default", "") for name, spec in action["inputs"].items()}
    for name, value in (pair.split("=", 1) for pair in given):
        if name not in action["inputs"]:
            sys.exit(f"the action has no input {name!r}")
        context[f"inputs.{name}"] = value
    folder.mkdir(parents=True)
    failure = 0
    for step in action["runs"]["steps"]:
        if "run" in step and (not failure or "if" in step):
            code = run_step(step, context, folder)
            failure = failure or code
    for name, output in action["outputs"].items():
        (folder / name).write_text(expand(output["value"], context))
    return failure


def main() -> None:
    action = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))
    match sys.argv[1:]:
        case ["lint"]:
            print(json.dumps(as_workflow(action), indent=2, ensure_ascii=False))
        case ["run", folder, *inputs]:
            sys.exit(run(action, Path(folder).resolve(), inputs))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
