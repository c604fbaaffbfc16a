# shellcheck shell=bash
# Sourced by the scripts here, from the top of the repository.

export REAL_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
export CGO_ENABLED=0
# As in the action and the release, so that each platform is compiled only once.
GOFLAGS="$(go env GOFLAGS) -trimpath"
export GOFLAGS

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# build_anesplit sets $work, a folder that is removed on exit, and $anesplit, a binary in it.
build_anesplit() {
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	anesplit=$work/anesplit
	go build -o "$anesplit" ./cmd/anesplit
}
