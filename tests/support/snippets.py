"""Code that stands in the docs, for tests that do more with it than run it."""

import re
from pathlib import Path

PYTHON_BLOCK = r"^```python\n((?s:.*?))^```"


def multi_agent_snippets():
    """The code under each subheading of "Multi-agent libraries", by that heading in lower case."""
    page = (Path(__file__).parents[2] / "docs/teams.md").read_text(encoding="utf-8")
    section = page.split("\n## Multi-agent libraries\n")[1].split("\n## ")[0]
    return {
        part.split()[0].lower(): re.search(PYTHON_BLOCK, part, re.MULTILINE)[1]
        for part in section.split("\n### ")[1:]
    }
