#!/usr/bin/env bash
# Build the named binaries, or all three, in dist/.
# With one compiler and one Python, the bytes are the same in any folder.
set -euo pipefail
cd "$(dirname "$0")/../.."
export SOURCE_DATE_EPOCH=1700000000 PYTHONHASHSEED=1 LC_ALL=C UV_PROJECT_ENVIRONMENT=build/venv
export PYINSTALLER_CONFIG_DIR=$PWD/build/config PYTHONUTF8=1 UV_COMPILE_BYTECODE=0
umask 022
[ $# -gt 0 ] || set -- vdrfreeze vdrfreeze-cpu vdrfreeze-verify
for name; do
    [[ $name =~ ^vdrfreeze(-cpu|-verify)?$ ]] || { echo "error: there is no binary $name" >&2; exit 2; }
done
wanted=" $* "
mkdir -p dist

# Make build/tree from a recipe and what build/venv holds.
collect() {
    build/venv/bin/pyinstaller --log-level ERROR --workpath build/work --distpath build \
        "scripts/binary/$1.spec"
    build/venv/bin/python scripts/binary/notices.py "scripts/binary/$1.txt" > build/tree/NOTICES
}

# Make one file of the launcher and build/tree, if that binary is wanted.
wrap() {
    [[ $wanted == *" $1 "* ]] || return 0
    (cd build/tree && find . -xtype f ! -name SHA256SUMS | sort | xargs -d '\n' sha256sum) > build/sums
    mv build/sums build/tree/SHA256SUMS
    tar -C build/tree --sort=name --mtime=@$SOURCE_DATE_EPOCH --owner=0 --group=0 --numeric-owner \
        --mode=u=rwX,go=rX --format=gnu --hard-dereference -cf - . | gzip -6n > build/payload
    sed "s/@SHA256@/$(sha256sum < build/payload | cut -d' ' -f1)/" scripts/binary/launcher.sh > build/head
    { cat build/head; head -c $((4096 - $(wc -c < build/head))) /dev/zero | tr '\0' '\n'; cat build/payload; } > "dist/$1"
    chmod +x "dist/$1"
    sha256sum "dist/$1"
}

if [[ $wanted =~ \ vdrfreeze(-cpu)?\  ]]; then
    rm -rf build
    uv sync --quiet --locked --group build --no-editable --reinstall-package vdrfreeze
    collect vdrfreeze
    wrap vdrfreeze
    # The same onnxruntime without its CUDA provider, so that both give the same vectors on a CPU.
    find build/tree -name 'libonnxruntime_providers_cuda*' -delete
    wrap vdrfreeze-cpu
fi

if [[ $wanted == *" vdrfreeze-verify "* ]]; then
    rm -rf build
    uv sync --quiet --locked --only-group build --only-group verify-binary
    uv pip install --quiet --python build/venv --no-deps --reinstall .
    collect vdrfreeze-verify
    wrap vdrfreeze-verify
fi
