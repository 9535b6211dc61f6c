name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      # .ci/run installs Debian 12's packages.
      image: debian:12
      # --init reaps the processes that tests orphan on purpose. Chromium needs more than Docker's 64 MB of /dev/shm.
      options: --init --shm-size 1g
    env:
      LANG: C.UTF-8
    steps:
      # git must be there before the checkout, or the action downloads an archive without the repository.
      - name: Install Python and git
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates git procps python3 python3-venv
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Trust the checkout, which belongs to the runner's user
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - name: Lint and test
        run: .ci/run
