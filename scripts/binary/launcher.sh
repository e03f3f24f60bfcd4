#!/bin/sh
# vdrfreeze. A tar.gz follows these 4096 bytes, and is unpacked once, under its own hash.
set -eu
export VDRFREEZE_PAYLOAD=@SHA256@
cache=${VDRFREEZE_HOME:-${XDG_CACHE_HOME:-${HOME:-.}/.cache}/vdrfreeze}/binary
tree=$cache/$VDRFREEZE_PAYLOAD
payload() { tail -c +4097 "$0"; }
fail() { echo "error: $2" >&2; exit "$1"; }
whole() {
    [ "$(payload | sha256sum)" = "$VDRFREEZE_PAYLOAD  -" ] || fail 1 "$0 is damaged. Copy it again."
}

if [ ! -d "$tree" ]; then
    whole
    if ! { mkdir -p "$cache" && new=$(mktemp -d "$cache/.XXXXXXXX"); } 2>/dev/null; then
        # The home is read-only. Use a temporary folder, which goes when this process has ended.
        cache=$(mktemp -d) || fail 3 "cannot write to the home or to TMPDIR. Set VDRFREEZE_HOME."
        (trap '' HUP INT TERM; tail --pid=$$ -s 0.2 -f /dev/null; rm -rf "$cache") >/dev/null 2>&1 &
        tree=$cache/$VDRFREEZE_PAYLOAD
        new=$(mktemp -d "$cache/.XXXXXXXX")
    fi
    trap 'rm -rf "$new"' EXIT
    trap 'exit 130' INT TERM
    payload | tar -xzC "$new" --no-same-owner || fail 3 "cannot unpack into $cache. Free some space."
    mv -T "$new" "$tree" 2>/dev/null || rm -rf "$new" # another start was quicker
fi

case ${1:-} in
--self-check)
    whole
    sums=$(cd "$tree" && find . -xtype f ! -name SHA256SUMS | LC_ALL=C sort | xargs -d '\n' sha256sum)
    [ "$sums" = "$(payload | tar -xzO ./SHA256SUMS)" ] || fail 1 "$tree was changed. Delete it."
    echo "sha256:$VDRFREEZE_PAYLOAD is unpacked unchanged in $tree"
    exit
    ;;
--licenses) exec cat "$tree/NOTICES" ;;
esac
exec "$tree/vdrfreeze" "$@"
