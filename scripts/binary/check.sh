#!/usr/bin/env bash
# Pack the demo, then unpack, evaluate and verify it with an empty home, no Python and no network.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/outside" "$work/inside" "$work/tools"
cp "$1" "$work/tools/vdrfreeze"
for tool in tail tar gzip sha256sum mkdir mktemp mv rm find sort xargs; do
    ln -s "$(command -v $tool)" "$work/tools"
done

cd "$work/outside"
export VDRFREEZE_HOME=$PWD/home
id=$(../tools/vdrfreeze eval demo --json | sed -n '2s/.*\(sha256:[0-9a-f]*\).*/\1/p')
../tools/vdrfreeze pack demo --encoder ocr-minilm --out ../demo.tar.zst

cd ../inside
apart() { unshare -rn env -i HOME="$PWD" PATH="$work/tools" vdrfreeze "$@"; }
apart unpack ../demo.tar.zst
apart eval demo --offline --out result | grep "${id:?}"
apart verify result --depth encoder
apart doctor | grep 'kernel *ok'
apart --self-check
time apart --help > /dev/null
