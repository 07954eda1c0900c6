#!/bin/sh
# Builds and tests the musl target named by the argument, in the checkout, inside the rust:alpine image.
set -eu

apk add --no-cache build-base nodejs npm openssl redis
rustup target add wasm32-unknown-unknown

# Rust links musl statically by default, and then makes no shared library.
export RUSTFLAGS='-C target-feature=-crt-static'
# napi would otherwise look for a cross compiler, even on arm64.
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER=gcc

npm ci --ignore-scripts
node scripts/build.mjs --target "$1"
cargo test --locked --target "$1"
node scripts/test.mjs
