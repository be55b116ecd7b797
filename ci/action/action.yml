name: trtbot
description: Check that a pull request's ONNX and .pt2 models still work on TensorRT
inputs:
  backend:
    description: The backend, as for `trtbot check --backend`. By default, the target's.
    default: ""
  target:
    description: The config's target. By default, the first that this machine can run.
    default: ""
  suites:
    description: The suites to run, separated by spaces or commas. By default, all that apply.
    default: ""
  accept-label:
    description: >-
      The label with which someone with write permission accepts the differences from base that
      the check has shown.
    default: ""
  accept:
    description: >-
      Instead of accept-label, a condition of your own. When it turns true, it accepts the
      differences from base that the check has shown, and no later ones.
    default: "false"
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "true"
  cache:
    description: Whether to keep the install, results, exports and LFS objects in GitHub's cache.
    default: "true"
  lfs:
    description: >-
      The Git LFS files that the repository's code reads, as paths or globs separated by commas or lines.
      By default, all of them if the config runs code.
    default: ""
  token:
    description: Fetches the base commit and LFS objects, reads labels, and writes the comment.
    default: ${{ github.token }}
outputs:
  report:
    description: A folder that holds report.html, report.json and junit.xml.
    value: ${{ steps.check.outputs.folder }}

# Inputs reach the scripts as variables, never as shell text. The check runs the pull request's
# export commands, so it is a step of its own, in which no process holds the token. It waits, with
# none of that code running, while its verdict is published before the search for repairs.
# Each cache is saved by a step, not when the job ends: a regression fails the job, and by then
# those commands could have changed the install.
runs:
  using: composite
  steps:
    - id: python
      shell: bash
      run: python3 -I "$GITHUB_ACTION_PATH/install.py" key
    - id: cached-install
      if: inputs.cache != 'false' && steps.python.outputs.present != 'true'
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.python.outputs.folder }}
        key: ${{ steps.python.outputs.key }}
    - id: install
      shell: bash
      run: python3 -I "$GITHUB_ACTION_PATH/install.py"
    - if: steps.cached-install.outcome == 'success' && steps.cached-install.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.python.outputs.folder }}
        key: ${{ steps.python.outputs.key }}

    - id: fetch
      shell: bash
      env:
        TOKEN: ${{ inputs.token }}
        INPUT_LFS: ${{ inputs.lfs }}
        VARIANT: ${{ inputs.backend }} ${{ inputs.target }} ${{ inputs.suites }}
        MATRIX: ${{ toJSON(matrix) }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH" fetch_base

    - id: cached-lfs
      if: inputs.cache != 'false' && steps.fetch.outputs.lfs-key != ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.fetch.outputs.lfs-folder }}
        key: ${{ steps.fetch.outputs.lfs-key }}
        restore-keys: trtbot-lfs-
    - id: lfs
      if: steps.fetch.outputs.lfs-key != ''
      shell: bash
      env:
        TOKEN: ${{ inputs.token }}
        OTHER_COMMITS: ${{ steps.fetch.outputs.other-commits }}
        INPUT_LFS: ${{ inputs.lfs }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH" lfs
    - if: >-
        inputs.cache != 'false' && steps.lfs.outputs.worth-saving == 'true'
        && steps.cached-lfs.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.fetch.outputs.lfs-folder }}
        key: ${{ steps.fetch.outputs.lfs-key }}

    - if: inputs.cache != 'false'
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.fetch.outputs.results-folder }}
        key: ${{ steps.fetch.outputs.results-key }}
        restore-keys: ${{ steps.fetch.outputs.results-prefix }}
    - id: check
      shell: bash
      env:
        INPUT_BASE: ${{ steps.fetch.outputs.tip }}
        INPUT_BACKEND: ${{ inputs.backend }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_SUITES: ${{ inputs.suites }}
        INPUT_CACHE: ${{ inputs.cache }}
        COMMENT: ${{ inputs.comment }}
        RESULTS_FOLDER: ${{ steps.fetch.outputs.results-folder }}
        MATRIX: ${{ toJSON(matrix) }}
        WORKFLOW_VARIABLES: ${{ toJSON(env) }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH" run_check
    - id: verdict
      if: steps.check.outputs.searching == 'true'
      shell: bash
      env:
        TOKEN: ${{ inputs.token }}
        FOLDER: ${{ steps.check.outputs.folder }}
        EARLY: "true"
        COMMENT: ${{ inputs.comment }}
        QUEUED: ${{ steps.fetch.outputs.queued }}
        AT_HEAD: ${{ steps.fetch.outputs.at-head }}
        MATRIX: ${{ toJSON(matrix) }}
        INPUT_ACCEPT: ${{ inputs.accept }}
        INPUT_ACCEPT_LABEL: ${{ inputs.accept-label }}
        INPUT_SUITES: ${{ inputs.suites }}
        VARIANT: ${{ inputs.backend }} ${{ inputs.target }} ${{ inputs.suites }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH" publish
    - id: search
      if: steps.check.outputs.searching == 'true'
      shell: bash
      env:
        FOLDER: ${{ steps.check.outputs.folder }}
        INPUT_BASE: ${{ steps.fetch.outputs.tip }}
        INPUT_BACKEND: ${{ inputs.backend }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_SUITES: ${{ inputs.suites }}
        RESULTS_FOLDER: ${{ steps.fetch.outputs.results-folder }}
        MATRIX: ${{ toJSON(matrix) }}
        WORKFLOW_VARIABLES: ${{ toJSON(env) }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH" search
    - if: inputs.cache != 'false' && steps.check.outputs.worth-saving == 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.fetch.outputs.results-folder }}
        key: ${{ steps.fetch.outputs.results-key }}

    # Also in a job that is cancelled or times out, whose comment must not say that it searches on.
    - id: publish
      if: always() && steps.check.outcome == 'success'
      shell: bash
      env:
        TOKEN: ${{ inputs.token }}
        FOLDER: ${{ steps.check.outputs.folder }}
        STATUS: ${{ steps.check.outputs.status }}
        COMMENT: ${{ inputs.comment }}
        QUEUED: ${{ steps.fetch.outputs.queued }}
        AT_HEAD: ${{ steps.fetch.outputs.at-head }}
        MATRIX: ${{ toJSON(matrix) }}
        INPUT_ACCEPT: ${{ inputs.accept }}
        INPUT_ACCEPT_LABEL: ${{ inputs.accept-label }}
        INPUT_SUITES: ${{ inputs.suites }}
        VARIANT: ${{ inputs.backend }} ${{ inputs.target }} ${{ inputs.suites }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH" publish
