# Fails a pull request that makes a kernel wrong or slower. Copy it to .github/workflows/, and
# read docs/ci.md first: the job runs the pull request's code on your machine.
name: Kernels

on:
  pull_request: # never pull_request_target, which would give that code your secrets

permissions:
  contents: read

concurrency:
  group: kernels-${{ github.ref }}
  cancel-in-progress: true

env:
  KERNELS: kernels # each file below this folder that defines Model is judged
  DEVICE: cuda # named, so that a runner which has lost its GPU fails and does not time its CPU
  FAIL_ABOVE: 5%
  BUDGET: "10" # the most seconds of sampling for a kernel

jobs:
  gate:
    if: github.event.pull_request.head.repo.full_name == github.repository # not for forks
    runs-on: [self-hosted, linux]
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit, and its first parent, which is the base branch
          persist-credentials: false

      - name: Install kernscope beside the runner's torch
        env:
          SOURCE: ${{ vars.KERNSCOPE_SOURCE }}
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "${SOURCE:?set the variable KERNSCOPE_SOURCE}"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"

      - name: Compare each kernel with the base branch's
        id: gate
        run: |
          base=$RUNNER_TEMP/base results=$RUNNER_TEMP/results
          mkdir "$base" "$results"
          git archive HEAD^1 | tar -x -C "$base"
          mapfile -d '' files < <(
            cd "$base" && grep -rlZE --include='*.py' '^class Model\b' -- "$KERNELS" | sort -z
          )
          if [ "${#files[@]}" = 0 ]; then
            echo "::error::No file below $KERNELS defines Model on the base branch"
            exit 1
          fi

          failed=0
          for number in "${!files[@]}"; do
            file=${files[number]}
            name=$number-${file//[^A-Za-z0-9_.]/-} # a file's name is the pull request's to choose
            printf '\n# %s\n\n' "$name" >>"$GITHUB_STEP_SUMMARY"
            if [ ! -e "$file" ]; then
              echo "Removed or renamed, and so not judged." >>"$GITHUB_STEP_SUMMARY"
              continue
            fi
            kernscope compare "$base/$file" "./$file" --device "$DEVICE" \
              --fail-above "$FAIL_ABOVE" --budget "$BUDGET" \
              --output-dir "$results/$name" --junit "$results/$name.xml" || failed=1
            kernscope report "$results/$name/latest" --markdown >>"$GITHUB_STEP_SUMMARY" ||
              echo "No result; see the log." >>"$GITHUB_STEP_SUMMARY"
          done
          exit "$failed"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: kernel-results
          path: |
            ${{ runner.temp }}/results
            !${{ runner.temp }}/results/*/latest
