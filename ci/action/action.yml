name: trtbot
description: Check that a pull request's ONNX models still work on TensorRT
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
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "true"
  token:
    description: Fetches the base commit and writes the comment.
    default: ${{ github.token }}
outputs:
  report:
    description: A folder that holds report.html, report.json and junit.xml.
    value: ${{ steps.check.outputs.folder }}

# Inputs reach the scripts as variables, never as shell text. The check runs the pull request's
# export commands, so it is a step of its own, in which no process holds the token.
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      # Exports run with this Python, and need the packages that the workflow installed for them.
      run: |
        python3 -I -m venv --system-site-packages "$RUNNER_TEMP/trtbot"
        "$RUNNER_TEMP/trtbot/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/../../constraints.txt" "$GITHUB_ACTION_PATH/../.."
    - id: fetch
      shell: bash
      env:
        TOKEN: ${{ inputs.token }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH/fetch_base.py"
    - id: check
      shell: bash
      env:
        INPUT_BASE: ${{ steps.fetch.outputs.base }}
        INPUT_BACKEND: ${{ inputs.backend }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_SUITES: ${{ inputs.suites }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH/run_check.py"
    - id: publish
      shell: bash
      env:
        TOKEN: ${{ inputs.token }}
        FOLDER: ${{ steps.check.outputs.folder }}
        STATUS: ${{ steps.check.outputs.status }}
        COMMENT: ${{ inputs.comment }}
        VARIANT: ${{ inputs.backend }} ${{ inputs.target }} ${{ inputs.suites }}
      run: |
        "$RUNNER_TEMP/trtbot/bin/python" "$GITHUB_ACTION_PATH/publish.py"
