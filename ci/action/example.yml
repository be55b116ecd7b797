# Save as .github/workflows/tensorrt.yml, and point `uses` at your copy of trtbot.
name: TensorRT
on:
  pull_request:
    # Every one of these runs the whole job. With an `if` on the label, another label would
    # skip the job, and GitHub counts a skipped job as passed.
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]
  merge_group:
  # Fills the caches. A pull request can read those of its base branch, but no other's.
  push:
    branches: [main]
permissions:
  checks: read
  contents: read
  pull-requests: write
concurrency:
  group: tensorrt-${{ github.ref }}
  cancel-in-progress: true
jobs:
  check:
    # Checks belong to a commit. With the base in its name, a pull request of the same commit
    # into another branch cannot stand in for this one.
    name: >-
      check (${{ github.base_ref && format('refs/heads/{0}', github.base_ref)
      || github.event.merge_group.base_ref || 'push' }})
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        # Without `lfs: true`, which would download every object. trtbot gets those that it needs.
        with:
          persist-credentials: false
          submodules: recursive
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - id: trtbot
        uses: OWNER/trtbot/ci/action@COMMIT
        # A push has no base, so there a known failure would fail the job.
        continue-on-error: ${{ github.event_name == 'push' }}
        with:
          backend: tensorrt-rtx
          accept-label: accepted
      - if: ${{ !cancelled() && steps.trtbot.outputs.report }}
        # On GitHub Enterprise Server, which has only v3, use actions/upload-artifact@v3.2.2.
        uses: actions/upload-artifact@v6
        with:
          name: trtbot-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: ${{ steps.trtbot.outputs.report }}
