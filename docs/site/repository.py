"""MkDocs hooks that make the README the home page, and keep links into the repository working.

The pages are written to be read in the repository. Each file or folder outside docs/ that they
link to becomes a page of the site, under repository/.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files, config):
    waiting = [ROOT / "README.md", *DOCS.glob("*.md")]
    done = set()
    while waiting:
        path = waiting.pop()
        if path not in done:
            done.add(path)
            text, targets = relinked(path)
            waiting += [target for target in targets if DOCS not in target.parents]
            if original := files.get_file_from_path(address(path)):
                files.remove(original)
            files.append(File.generated(config, address(path), content=text))
    return files


def address(path):
    """Where a file or folder of the repository is on the site."""
    if path == ROOT / "README.md":
        return "index.md"
    if DOCS in path.parents:
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix()}.md"


def relinked(path):
    """A path's page, with the site's addresses in its links, and the paths that those lead to."""
    name, targets = path.relative_to(ROOT).as_posix(), []

    def relink(match):
        target = (path.parent / match[0]).resolve()
        if not target.exists():
            raise PluginError(f"{name} links to {match[0]}, which does not exist.")
        targets.append(target)
        return posixpath.relpath(address(target), posixpath.dirname(address(path)) or ".")

    if path.is_dir():
        shown = [entry.name for entry in sorted(path.iterdir()) if entry.suffix in (".md", ".py")]
        text = f"# `{name}`\n\n" + "".join(f"- [`{one}`]({path.name}/{one})\n" for one in shown)
    elif path.suffix == ".md":
        text = path.read_text(encoding="utf-8")
    else:
        code = f"``````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}\n``````"
        return f"{UNSEARCHED}# `{name}`\n\n{code}\n", []
    return LINK.sub(relink, text), targets
