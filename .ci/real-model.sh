#!/usr/bin/env bash
# The README's example, on trained weights from the Hub.
set -euo pipefail
# shellcheck source=.ci/common.sh
. .ci/common.sh
build_anesplit

"$anesplit" convert "$REAL_MODEL" -o "$work/out" --verify --quiet
"$anesplit" run "$work/out" -p "What is the capital of Japan? Answer in one sentence." -n 20 --quiet | tee "$work/answer"
grep -qx "The capital of Japan is Tokyo." "$work/answer"

"$anesplit" convert "$REAL_MODEL" -o "$work/out" --bits 16 --force --quiet
"$anesplit" verify "$work/out" --source "$REAL_MODEL" --max-kl 0.002 --quiet
