#!/usr/bin/env bash
# Check a full binary ($1) and vdrfreeze-verify ($2), with an empty home, no Python and no network.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work"/{outside,inside,tools,read-only,tmp}
cp "$1" "$work/tools/vdrfreeze"
cp "$2" "$work/tools/vdrfreeze-verify"
for tool in tail tar gzip sha256sum mkdir mktemp mv rm find sort xargs cat; do
    ln -s "$(command -v $tool)" "$work/tools"
done

exits() {
    local code=0
    "${@:2}" || code=$?
    [ "$code" = "$1" ] || { echo "error: exit $code, not $1: ${*:2}" >&2; exit 1; }
}

# Pack the demo, then unpack, evaluate and verify it.
cd "$work/outside"
export VDRFREEZE_HOME=$PWD/home
id=$(../tools/vdrfreeze eval demo --json | sed -n '2s/.*\(sha256:[0-9a-f]*\).*/\1/p')
../tools/vdrfreeze pack demo --encoder ocr-minilm --encoder dense-minilm --out ../demo.tar.zst

cd ../inside
apart() { unshare -rn env -i HOME="$PWD" PATH="$work/tools" "$@"; }
apart vdrfreeze unpack ../demo.tar.zst
apart vdrfreeze eval demo --offline --out result | grep "${id:?}"
apart vdrfreeze verify result --depth encoder
apart vdrfreeze eval demo --offline --encoder bm25 --encoder dense-minilm --text ocr --fuse rrf --out text
apart vdrfreeze verify text/rrf --depth encoder
apart vdrfreeze eval demo --offline --encoder bm25 --set pages.chunk=20 --out chunks
apart vdrfreeze export text/rrf --format vectors --out index
apart vdrfreeze doctor | grep 'kernel *ok'
apart vdrfreeze --self-check
time apart vdrfreeze --help > /dev/null

# A served model, a service and the page to label on, against a stand-in on loopback.
(cd ../outside && uv run --project "$repository" --locked --group dev \
    python "$repository/scripts/binary/check_served.py" ../tools/vdrfreeze)

# The small binary gives the full one's verdict, and says what it cannot check.
[ "$(wc -c < ../tools/vdrfreeze-verify)" -lt 40000000 ]
[ "$(apart vdrfreeze-verify result --json)" = "$(apart vdrfreeze verify result --json)" ]
exits 3 apart vdrfreeze-verify result --depth scores
exits 3 apart vdrfreeze-verify ../demo.tar.zst
apart vdrfreeze-verify --self-check

# It applies a policy and writes CI's files, also where the home is read-only.
cp -r "$repository/manifests" "$repository/lockfiles" .
sed -i 's/^depth = .*/depth = "metrics"/' manifests/policy.toml
audit() {
    unshare -rnm sh -c 'mount -t tmpfs -o ro none ../read-only && exec "$@"' sh \
        env -i HOME="$work/read-only" TMPDIR="$work/tmp" PATH="$work/tools" \
        vdrfreeze-verify manifests/demo --policy manifests/policy.toml "$@"
}
audit --summary summary.md --junit junit.xml
grep -q nDCG summary.md
grep -q '<testcase' junit.xml
sed -i 's/^at_least = .*/at_least = 1.0/' manifests/policy.toml
exits 1 audit
sleep 3
rmdir "$work/tmp" # the launcher has left nothing in it
