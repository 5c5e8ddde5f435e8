"""Every page can be reached, and whatever the manual or the code points to is there."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INDEX = ROOT / "docs" / "README.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(INDEX.parent.rglob("*.md"))]
FOLDERS = ("benchmarks", "client", "harness", "migrations", "riskfit", "service", "stan", "tests", "workers")
SOURCES = {".py", ".js", ".ts", ".html", ".stan", ".hpp", ".cpp", ".toml", ".yml", ".R"}


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_index_lists_every_page():
    listed = {(INDEX.parent / link).resolve() for link in links(INDEX)}
    assert set(INDEX.parent.rglob("*.md")) - listed == {INDEX}


def test_every_link_and_anchor_leads_somewhere():
    assert [(page, link) for page in PAGES for link in links(page) if not leads_somewhere(link, page)] == []


def test_every_file_and_benchmark_that_the_manual_names_exists():
    text = "".join(page.read_text() for page in PAGES)
    paths = re.findall(rf"`((?:{'|'.join(FOLDERS)})/[\w./-]*)`", text)
    paths += [f"benchmarks/{name}.py" for name in re.findall(r"[ `]benchmarks\.(\w+)", text)]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_page_that_the_code_or_the_api_names_exists(api):
    files = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in SOURCES]
    files += [ROOT / name for name in ("Dockerfile", "Makefile", "docker-compose.yml", "pyproject.toml")]
    texts = [path.read_text() for path in files if "node_modules" not in path.parts]
    named = re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", "\n".join([*texts, api.get("/openapi.json").text]))
    assert named
    assert [link for link in named if not leads_somewhere(link, ROOT / "README.md")] == []
