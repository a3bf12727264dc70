#!/bin/sh
# Runs the examples of docs/traces.md. Usage: manual.sh EBB_REPLAY SOURCE_ROOT
set -eu
PATH=$(realpath "$(dirname "$1")"):$PATH
cd "$2"
export EBB_DRIVER=emulated

blocks() {
    sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`/!p}" docs/traces.md
}

output=$(blocks sh | sh -e)
echo "$output" | grep '^peak held'
echo "$output" | grep -o '"loops": 3'
blocks csv | ebb-replay --json - | grep -o '"need_bytes": 67108864'
