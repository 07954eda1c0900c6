# A version tag publishes. A manual run does everything else, and ends with a dry run. See docs/maintainers/releasing.md.
name: Release

on:
  push:
    tags: ['v[0-9]*']
  workflow_dispatch:

permissions:
  contents: read

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  native:
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - target: x86_64-unknown-linux-gnu
            runner: ubuntu-24.04
            flags: --cross-compile
          - target: aarch64-unknown-linux-gnu
            runner: ubuntu-24.04-arm
            flags: --cross-compile
          - target: x86_64-apple-darwin
            runner: macos-15-intel
            without: prometheus,promtool
          - target: aarch64-apple-darwin
            runner: macos-15
            without: prometheus,promtool
          # Redis has no Windows build. crt-static spares users the Visual C++ Redistributable.
          - target: x86_64-pc-windows-msvc
            runner: windows-2025
            without: prometheus,promtool,redis-server
            rustflags: -C target-feature=+crt-static
          - target: aarch64-pc-windows-msvc
            runner: windows-11-arm
            without: prometheus,promtool,redis-server
            rustflags: -C target-feature=+crt-static
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      RUSTFLAGS: ${{ matrix.rustflags }}
      # Only an example needs PostgreSQL, and .ci/run tests it.
      SPILLWAY_TEST_WITHOUT: postgres,${{ matrix.without }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends prometheus redis-server
      # --cross-compile links with Zig, and this version of it targets glibc 2.28, the oldest that Node 20 runs on.
      - if: runner.os == 'Linux'
        run: |
          python3 -m venv "$RUNNER_TEMP/zig"
          "$RUNNER_TEMP/zig/bin/pip" install cargo-zigbuild==0.24.0 ziglang==0.13.0
          echo "$RUNNER_TEMP/zig/bin" >> "$GITHUB_PATH"
      - if: runner.os == 'macOS'
        run: brew install redis
      - run: rustup target add ${{ matrix.target }} wasm32-unknown-unknown
      - run: npm ci --ignore-scripts
      - run: node scripts/build.mjs --target ${{ matrix.target }} ${{ matrix.flags }}
      - if: runner.os == 'Linux'
        name: Check that glibc 2.28 is enough
        run: |
          newest=$(readelf --version-info spillway.*.node | grep -oP 'GLIBC_\K[\d.]+' | sort -V | tail -1)
          echo "Needs glibc $newest"
          dpkg --compare-versions "$newest" le 2.28
      - run: cargo test --locked --target ${{ matrix.target }}
      - run: node scripts/test.mjs
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.target }}
          path: spillway.*.node
          if-no-files-found: error

  alpine:
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - target: x86_64-unknown-linux-musl
            runner: ubuntu-24.04
          - target: aarch64-unknown-linux-musl
            runner: ubuntu-24.04-arm
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Not `container:`, since actions do not run in an Alpine container on arm64.
      - run: >-
          docker run --rm --init --volume "$PWD:/spillway" --workdir /spillway
          --env CI --env SPILLWAY_TEST_WITHOUT=postgres,prometheus,promtool
          rust:alpine scripts/release/alpine.sh ${{ matrix.target }}
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.target }}
          path: spillway.*.node
          if-no-files-found: error

  stage:
    needs: [native, alpine]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - run: rustup target add wasm32-unknown-unknown
      - run: npm ci --ignore-scripts
      - run: npm run build -- --require-wasm
      - run: node scripts/declarations.mjs --check
      - run: npm run rehearse
      - uses: actions/download-artifact@v8
        with:
          pattern: binary-*
          merge-multiple: true
          path: ${{ runner.temp }}/binaries
      - run: node scripts/release/stage.mjs "$RUNNER_TEMP/binaries" "$RUNNER_TEMP/tarballs"
      - run: node scripts/release/publish.mjs "$RUNNER_TEMP/tarballs" --dry-run
      - uses: actions/upload-artifact@v7
        with:
          name: tarballs
          path: ${{ runner.temp }}/tarballs
          if-no-files-found: error

  # The only job that can publish, so it installs no dependencies.
  publish:
    if: github.event_name == 'push'
    needs: stage
    runs-on: ubuntu-24.04
    # It waits for up to an hour for npm to serve the binaries.
    timeout-minutes: 75
    environment: npm
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Trusted publishing needs npm 11.5.1 or later, which Node 22 lacks.
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - uses: actions/download-artifact@v8
        with:
          name: tarballs
          path: ${{ runner.temp }}/tarballs
      - run: node scripts/release/publish.mjs "$RUNNER_TEMP/tarballs"
