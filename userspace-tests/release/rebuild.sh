#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Compiles the Rust examples of the release in DIRECTORY/source against today's crate, into
# DIRECTORY/rust. Cargo keeps what has not changed.
#
#   rebuild.sh DIRECTORY
set -euo pipefail

top=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$1/workspace/lib"
cd "$1/workspace"
# The release's examples stand in for today's, in a workspace that has today's crate.
cp -a ../source/examples .
ln -sfn "$top/lib/rdmafd" lib/rdmafd
ln -sfn "$top/drivers" "$top/uapi" .
cp "$top/Cargo.lock" .
sed -e '/^members/,/]/c members = ["examples"]' -e '/^\[profile/,$d' "$top/Cargo.toml" >Cargo.toml
CARGO_TARGET_DIR=target cargo build --quiet --config profile.dev.debug=false
ln -sfn workspace/target/debug ../rust
