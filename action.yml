name: envcheck
description: Tells whether a GPU image will run your job, and pushes it only if it will.

inputs:
  target:
    description: An image, or any other target. One a line for several.
    required: true
  matrix:
    description: A shipped matrix, or a TOML file.
    default: ""
  hosts:
    description: Machines that it must work on, one a line, such as gpu=A100,driver=535.104.05.
    default: ""
  strict:
    description: With true, warnings fail too.
    default: "false"
  push:
    description: With true, the image that passed is pushed. Log in to the registry first.
    default: "false"
  args:
    description: Further arguments, one a line, such as --tier=static. No shell reads them.
    default: ""
  report-dir:
    description: The directory for report.html, report.md, report.json and junit.xml.
    default: envcheck-reports
  python:
    description: The runner's Python 3.10 or later, which envcheck is installed with.
    default: python3

outputs:
  verdict:
    description: pass, fail or error.
    value: ${{ steps.check.outputs.verdict }}
  digest:
    description: NAME@DIGEST of what was pushed, or empty.
    value: ${{ steps.check.outputs.digest }}

runs:
  using: composite
  steps:
    - id: install
      name: Install envcheck
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        home=$(mktemp -d "$RUNNER_TEMP/envcheck.XXXXXX")
        "$INPUT_PYTHON" -m venv "$home"
        "$home/bin/pip" install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "command=$home/bin/envcheck" >>"$GITHUB_OUTPUT"

    - id: check
      name: Validate
      shell: bash
      env:
        ENVCHECK: ${{ steps.install.outputs.command }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_MATRIX: ${{ inputs.matrix }}
        INPUT_HOSTS: ${{ inputs.hosts }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_PUSH: ${{ inputs.push }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_REPORT_DIR: ${{ inputs.report-dir }}
      run: |
        refuse() { echo "::error::envcheck: $1"; echo "verdict=error" >>"$GITHUB_OUTPUT"; exit 2; }
        add_lines() {
          local line
          while IFS=$' \t\r' read -r line; do
            if [ -n "$line" ]; then words+=("$1$line"); fi
          done <<<"$2"
        }
        scratch=$(mktemp -d "$RUNNER_TEMP/envcheck.XXXXXX")

        words=()
        add_lines "" "$INPUT_TARGET"
        # With no target, envcheck would judge the runner.
        if [ "${#words[@]}" = 0 ]; then refuse "the input target is empty"; fi
        for word in "${words[@]}"; do
          if [[ $word == -* ]]; then refuse "a target cannot start with a dash; options go in args"; fi
        done
        case "$INPUT_PUSH" in
          true) words=(push "${words[@]}" "--digest-file=$scratch/digest") ;;
          false) words=(validate "${words[@]}") ;;
          *) refuse "the input push is true or false" ;;
        esac
        case "$INPUT_STRICT" in
          true) words+=(--strict) ;;
          false) ;;
          *) refuse "the input strict is true or false" ;;
        esac
        if [ -z "$INPUT_REPORT_DIR" ]; then refuse "the input report-dir is empty"; fi
        words+=("--report-dir=$INPUT_REPORT_DIR")
        if [ -n "$INPUT_MATRIX" ]; then words+=("--matrix=$INPUT_MATRIX"); fi
        add_lines "--host=" "$INPUT_HOSTS"
        add_lines "" "$INPUT_ARGS"

        # envcheck removes an earlier step's summary. A file of that name that it did not write stays, and is not shown.
        summary="$INPUT_REPORT_DIR/report.md"
        touch "$scratch/started"
        # Text from the image must not be taken for a workflow command.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        status=0
        "$ENVCHECK" "${words[@]}" 2>&1 || status=$?
        echo "::$pause::"

        case "$status" in 0) verdict=pass ;; 1) verdict=fail ;; *) verdict=error ;; esac
        digest=""
        if [ -f "$scratch/digest" ]; then digest=$(<"$scratch/digest"); fi
        printf 'verdict=%s\ndigest=%s\n' "$verdict" "$digest" >>"$GITHUB_OUTPUT"
        {
          if [ "$verdict" = error ]; then printf '**envcheck ended with status %s.** The log says why.\n\n' "$status"; fi
          if [ "$summary" -nt "$scratch/started" ]; then cat -- "$summary"; fi
          if [ -n "$digest" ]; then printf "\nPushed \`%s\`.\n" "$digest"; fi
        } >>"$GITHUB_STEP_SUMMARY"
        exit "$status"
