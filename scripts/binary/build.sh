#!/usr/bin/env bash
# Build both binaries. With one compiler and one Python, the bytes are the same in any folder.
set -euo pipefail
cd "$(dirname "$0")/../.."
export SOURCE_DATE_EPOCH=1700000000 PYTHONHASHSEED=1 LC_ALL=C UV_PROJECT_ENVIRONMENT=build/venv
export PYINSTALLER_CONFIG_DIR=$PWD/build/config PYTHONUTF8=1
umask 022
rm -rf build
mkdir -p dist

uv sync --quiet --locked --no-default-groups --group build --no-editable --reinstall-package vdrfreeze
build/venv/bin/pyinstaller --log-level ERROR --workpath build/work --distpath build \
    scripts/binary/vdrfreeze.spec
build/venv/bin/python scripts/binary/notices.py > build/tree/NOTICES

wrap() {
    (cd build/tree && find . -xtype f ! -name SHA256SUMS | sort | xargs -d '\n' sha256sum) > build/sums
    mv build/sums build/tree/SHA256SUMS
    tar -C build/tree --sort=name --mtime=@$SOURCE_DATE_EPOCH --owner=0 --group=0 --numeric-owner \
        --mode=u=rwX,go=rX --format=gnu --hard-dereference -cf - . | gzip -6n > build/payload
    sed "s/@SHA256@/$(sha256sum < build/payload | cut -d' ' -f1)/" scripts/binary/launcher.sh > build/head
    { cat build/head; head -c $((4096 - $(wc -c < build/head))) /dev/zero | tr '\0' '\n'; cat build/payload; } > "$1"
    chmod +x "$1"
    sha256sum "$1"
}

wrap dist/vdrfreeze
# The same onnxruntime without its CUDA provider, so that both give the same vectors on a CPU.
find build/tree -name 'libonnxruntime_providers_cuda*' -delete
wrap dist/vdrfreeze-cpu
