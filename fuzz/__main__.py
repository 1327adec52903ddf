"""Usage: python -m fuzz TARGET FOLDER [libFuzzer's flags]

FOLDER gets the corpus, and any input that fails.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["unity_gym_bridge"], exclude=["unity_gym_bridge.mock"], enable_loader_override=False
):
    from fuzz import targets

if len(sys.argv) < 3 or sys.argv[1] not in targets.TARGETS:
    sys.exit(f"{__doc__}The targets are {', '.join(targets.TARGETS)}.")
program, target, place, *flags = sys.argv
folder = Path(place) / target
corpus = folder / "corpus"
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(targets.seeds(target)):
    (corpus / f"seed-{number}").write_bytes(seed)
# imagecodecs drops a reference to None with each error, which would soon end Python before 3.12.
spare_references = [None] * 10**7
defaults = ["-max_total_time=300", "-rss_limit_mb=1024", "-timeout=20", "-print_final_stats=1"]
atheris.Setup(
    [program, f"-artifact_prefix={folder}/", *defaults, *flags, str(corpus)],
    lambda data: targets.run(target, data, folder),
)
atheris.Fuzz()
