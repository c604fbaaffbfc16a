# Copy this to .github/workflows/. It converts and verifies each model, shows the
# reports on the run's summary page, and keeps the bundles that pass.
name: Convert models

on:
  workflow_dispatch:
  pull_request:
    paths: [.github/workflows/convert-models.yml, baselines/**]

permissions:
  contents: read

jobs:
  convert:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: smollm2-135m
            source: HuggingFaceTB/SmolLM2-135M-Instruct
            args: --calibrate
          - name: qwen3-0.6b
            source: Qwen/Qwen3-0.6B
            args: --bits 6
          - name: gemma3-270m
            source: google/gemma-3-270m-it
            args: --bits 8 --context 1024
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - id: anesplit
        uses: anesplit/anesplit@main # better, a commit that you have read
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated models
        with:
          source: ${{ matrix.source }}
          output: ${{ matrix.name }}
          convert-args: ${{ matrix.args }}
          # To guard against regressions, commit a run's result.json as baselines/NAME.json and add:
          # baseline: baselines/${{ matrix.name }}.json

      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() && steps.anesplit.outputs.reports }}
        with:
          name: ${{ matrix.name }}-reports
          path: ${{ steps.anesplit.outputs.reports }}

      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.name }}
          path: ${{ steps.anesplit.outputs.bundle }}
          compression-level: 0
