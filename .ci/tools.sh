# shellcheck shell=bash
# Sourced by .ci/run: installs what is missing, and puts it on the PATH.

tools=${ANESPLIT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/anesplit-tools}
mkdir -p "$tools"
export PATH=$tools/venv/bin:$tools/conda/bin:$tools/bin:$PATH
export ANESPLIT_PYTHON=$tools/venv/bin/python
export PYTHONPYCACHEPREFIX=$tools/pycache # only the modules that are imported get compiled

if ! cmp -s scripts/requirements.txt "$tools/venv/requirements.txt"; then
	[ -x "$ANESPLIT_PYTHON" ] || python3 -m venv "$tools/venv"
	"$ANESPLIT_PYTHON" -m pip install --quiet --no-compile --disable-pip-version-check -r scripts/requirements.txt
	cp scripts/requirements.txt "$tools/venv/requirements.txt"
fi

missing() { ! command -v "$1" >/dev/null; }

if missing golangci-lint || missing actionlint; then
	if missing micromamba; then
		GOBIN=$tools/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
		GOBIN=$tools/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
	else
		micromamba create --quiet --yes -p "$tools/conda" -c conda-forge golangci-lint=2.12.2 actionlint=1.7.12 shellcheck
	fi
fi

if missing shellcheck || missing qemu-aarch64 || missing curl; then
	as_root=()
	[ "$(id -u)" = 0 ] || as_root=(sudo)
	"${as_root[@]}" apt-get update -qq
	"${as_root[@]}" apt-get install -y -qq --no-install-recommends curl qemu-user shellcheck >/dev/null
fi
