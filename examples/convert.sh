#!/bin/sh
# Converts and verifies one model, in any CI system that has anesplit on PATH.
#
#   convert.sh SOURCE FOLDER [FLAG of convert...]
#
# It leaves FOLDER/bundle, result.json, report.xml (JUnit) and report.html, and
# exits as anesplit does. Set BASELINE to an earlier result.json, kept outside
# FOLDER, to fail on a regression, and LORA to merge an adapter. A cached bundle
# that is up to date is kept; give --force to replace one that is not.
set -eu

if [ $# -lt 2 ] || [ -z "$2" ]; then
  echo "usage: $0 SOURCE FOLDER [FLAG of convert...]" >&2
  exit 2
fi
source=$1 folder=$2
shift 2

mkdir -p -- "$folder"
# shellcheck disable=SC3013 # every sh in use has -ef
if [ "${BASELINE-}" -ef "$folder/result.json" ]; then
  echo "$0: this run would replace BASELINE; copy it out of $folder first" >&2
  exit 2
fi
# Results of an earlier run must not be published as this one's.
rm -f -- "$folder/result.json" "$folder/report.xml" "$folder/report.html"

anesplit convert --output="$folder/bundle" ${LORA:+"--lora=$LORA"} "$@" -- "$source"
anesplit verify --source="$source" ${LORA:+"--lora=$LORA"} ${BASELINE:+"--baseline=$BASELINE"} \
  --report="$folder/report.xml" --report="$folder/report.html" --json -- "$folder/bundle" >"$folder/result.json"
