#!/usr/bin/env bash
# ruff on all code; mypy and the import rules on the source. Needs `./run_local.sh --setup test,lint`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
bin=$PWD/.venv/bin

"$bin/ruff" check .
"$bin/ruff" format --check .

# mypy does not follow setup.py's package_dir, so it gets links that carry the import names.
mkdir -p .import_names
cd .import_names
packages=()
for pair in incdt_schemas:schemas incdt_core:incdt_core incdt_transforms:transforms incdt_pipelines:pipelines; do
    ln -sfn "../${pair#*:}" "${pair%:*}"
    packages+=(-p "${pair%:*}")
done
"$bin/python" -m mypy --config-file ../pyproject.toml "${packages[@]}"
"$bin/lint-imports" ../pyproject.toml --no-cache
