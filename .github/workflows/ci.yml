name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      matrix:
        python: ["3.11", "3.13", "3.14"]
    container: python:${{ matrix.python }}-bookworm # Debian 12, for PoCL 3.1
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
