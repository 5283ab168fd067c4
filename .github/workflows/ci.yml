name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: test (${{ matrix.stages }})
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # The host stage needs a whole Debian machine; the others bring their own kernels.
        stages: ["lint,unit", "vm", "systemd"]
    container:
      image: rust:1.95-bookworm
      options: --init --device /dev/kvm
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run --only ${{ matrix.stages }}

  host:
    name: test (host)
    # A Debian 12 machine with rustup's Rust and micromamba, on which the tests may be root. So no fork's code runs here.
    if: vars.HOST_RUNNER != '' && github.event_name == 'push'
    runs-on: ${{ vars.HOST_RUNNER }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run --only host

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo xtask package
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/package/
          if-no-files-found: error

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag tenantry .
      - run: docker run --rm tenantry --version
