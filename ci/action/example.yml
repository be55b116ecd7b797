# Save as .github/workflows/tensorrt.yml, and point `uses` at your copy of trtbot.
name: TensorRT
on: [pull_request, merge_group]
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: tensorrt-${{ github.ref }}
  cancel-in-progress: true
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - id: trtbot
        uses: OWNER/trtbot/ci/action@COMMIT
        with:
          backend: tensorrt-rtx
      - if: ${{ !cancelled() && steps.trtbot.outputs.report }}
        uses: actions/upload-artifact@v4
        with:
          name: trtbot-report
          path: ${{ steps.trtbot.outputs.report }}
