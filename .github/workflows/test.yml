# Tests that need the real data sets, or a GPU, skip here.
name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # a test installs from the history
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make lint
      - run: make test
