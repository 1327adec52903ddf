#!/bin/bash
# Installs conda-forge's Python for Windows and the project's dependencies in .wine.
# Usage: setup.sh PYTHON MICROMAMBA, where PYTHON is a Linux one that has pip.
set -euo pipefail
cd "$(dirname "$0")/../.."
here=tests/windows drive=$PWD/.wine/prefix/drive_c version=3.11
packages=$drive/Python/Lib/site-packages

rm -rf .wine/prefix
$here/copy.sh
$here/wine.sh winecfg -v win10 >.wine/boot.log &
boot=$!

"$2" create --quiet -y -r "$PWD/.wine/mamba" -p "$drive/Python" --always-copy \
    --platform win-64 -c conda-forge "python=$version"
# These hold Linux's layout of noarch packages, and "lib" clashes with "Lib".
rm -rf "$drive/Python/lib" "$drive/Python/bin"

# pip is much faster outside Wine, but reads markers as Linux, so colorama has to be named.
"$1" -m pip install --quiet --disable-pip-version-check --no-compile --target "$packages" \
    --platform win_amd64 --python-version $version --only-binary=:all: \
    "$drive/project[pettingzoo,test]" colorama pip setuptools
rm -r "$packages"/{bin,unity_gym_bridge*,ugb_pytest_plugin.py}
cat $here/patch_socket.txt >>"$drive/Python/Lib/socket.py"

wait $boot || { cat .wine/boot.log; exit 1; }
$here/wine.sh python -m pip install -qq --no-index --no-deps --no-build-isolation --editable .
# A plain path does the work of setuptools' hooks, which slow every start of Python.
rm "$packages"/*.pth
echo 'C:\project' >"$packages/project.pth"
