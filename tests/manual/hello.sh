#!/bin/sh
# Builds examples/hello.c by the command of docs/c.md, against the build folder, and runs it.
# Usage: hello.sh SOURCE_ROOT LIBRARY BUILD_ROOT
set -eu
LD_LIBRARY_PATH=$(realpath "$(dirname "$2")")
export LD_LIBRARY_PATH CPATH="$1/include" PKG_CONFIG_PATH="$3/meson-uninstalled" EBB_DRIVER=emulated
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cp "$1/examples/hello.c" .
grep '^cc ' "$1/docs/c.md" | sh -e
./hello
