import re

import pytest
from conftest import TESTS, python

from threadbench._records import profile

PAGES = [TESTS.parent / "README.md", *sorted(TESTS.parent.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name
)
def test_the_python_examples_run(page):
    assert python("\n".join(blocks(page, "python")) + "\nprint('ran')").endswith("ran\n")


def test_the_example_profile_is_valid(tmp_path):
    (tmp_path / "p.toml").write_text(blocks(TESTS.parent / "docs/formats.md", "toml")[0])
    assert profile.read("p.toml").settings == {"blas": 1, "heap": "keep"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
