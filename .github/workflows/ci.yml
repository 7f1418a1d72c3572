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
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with:
        # The upgrade test builds a released commit.
        fetch-depth: 0
        persist-credentials: false

    - name: Install the workspace's Rust version
      run: |
        version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
        rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
        rustup default "$version"

    # The runner has conda. The scripts install every other program with apt or micromamba.
    - name: Install micromamba
      run: |
        "$CONDA/bin/conda" create --quiet --yes --prefix "$RUNNER_TEMP/tools" \
          --override-channels --channel conda-forge micromamba=2.9.0
        sudo ln -s "$RUNNER_TEMP/tools/bin/micromamba" /usr/local/bin/

    # The tests create network namespaces. With CI=true, a test that cannot run is a failure.
    - name: Run every check as root
      run: sudo env CI=true "PATH=$PATH" "CARGO_HOME=$HOME/.cargo" "RUSTUP_HOME=$HOME/.rustup" .ci/run
