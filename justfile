run := "uv run --locked --group dev"
venv := env("UV_PROJECT_ENVIRONMENT", ".venv")

# `uv run --group dev just` lists these.
default:
    @just --list

# Ruff, mypy and the import rules
lint:
    {{ run }} ruff check .
    {{ run }} ruff format --check .
    {{ run }} mypy
    {{ run }} lint-imports

# The tests that need neither torch nor a GPU
test *arguments:
    {{ run }} pytest {{ arguments }}

# The tests that are too long for the quick set
test-slow *arguments:
    {{ run }} pytest -m slow {{ arguments }}

# Both sets, and then the share of branches that they took in verifier/ and in store/
test-covered: (test "--cov --cov-report=") (test-slow "--cov --cov-report= --cov-append")
    {{ run }} python scripts/check_branches.py

# Export every family and compare it with PyTorch. Add `-m real` for the two real models
test-export *arguments: export-env
    .venv-export/bin/pytest --override-ini addopts=-ra --numprocesses=2 -m "not real" tests/export {{ arguments }}

# The Ray tests, in a network namespace that has only loopback
test-ray *arguments:
    uv sync --quiet --locked --inexact --group dev --extra ray
    scripts/isolated.sh {{ venv }}/bin/pytest --override-ini addopts=-ra tests/cluster {{ arguments }}

# Our kernels, exported encoders and whole search beside the peers, as ratios. A RESULT adds its own, real vectors
bench result="": export-env
    .venv-export/bin/python scripts/bench.py
    .venv-export/bin/python scripts/bench_encoders.py
    .venv-export/bin/python scripts/bench_ocr.py
    .venv-export/bin/python scripts/bench_overlap.py
    .venv-export/bin/python scripts/bench_served.py
    .venv-export/bin/python scripts/bench_shards.py
    .venv-export/bin/python scripts/bench_search.py random small wide {{ if result == "" { "" } else { "real " + quote(result) } }}

# Published figures beside ours: docs/reproductions.md
reproduce *arguments: export-env
    .venv-export/bin/python scripts/reproduce.py {{ arguments }}

# The long form of the crash tests
crash:
    VDRFREEZE_KILLS=200 {{ run }} pytest -m "" tests/storage/test_crashes.py

# The repository's own release gate
verify:
    {{ run }} vdrfreeze verify manifests/demo --policy manifests/policy.toml

# dist/vdrfreeze, which can use a GPU, dist/vdrfreeze-cpu and dist/vdrfreeze-verify, or those named
binary *names:
    scripts/binary/build.sh {{ names }}

# The air-gap job and an audit of its result, with the binaries alone and no network
test-binary: (binary "vdrfreeze-cpu" "vdrfreeze-verify")
    scripts/binary/check.sh dist/vdrfreeze-cpu dist/vdrfreeze-verify

# An environment with torch, kept apart so that the main one proves that it needs none
export-env:
    test -d .venv-export || uv venv --seed .venv-export
    .venv-export/bin/pip install --quiet torch==2.13.0
    uv export --locked --quiet --extra export --group dev --group oracles --prune torch --no-hashes \
        | uv pip install --quiet --python .venv-export --no-deps --requirements -
    uv pip install --quiet --python .venv-export --no-deps colpali-engine==0.3.18
