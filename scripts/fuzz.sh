#!/usr/bin/env bash
# Runs every fuzz target, one after another. Usage: fuzz.sh [TIME_EACH, default 5m]
set -euo pipefail
cd "$(dirname "$0")/.."
git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ target; do
	echo "== $target in $(dirname "$file")"
	go test "./$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "${1:-5m}" -fuzzminimizetime 1s | tail -n 20
done
