#!/bin/bash
# Copies the checkout as it is now to C:\project, so that Linux and Windows share no caches.
set -euo pipefail
cd "$(dirname "$0")/../.."
copy=.wine/prefix/drive_c/project

rm -rf "$copy"
mkdir -p "$copy"
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from - --ignore-failed-read | tar --extract --directory "$copy"
