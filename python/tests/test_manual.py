"""Runs the manual's Python examples, each page's in order and among its SQL."""

import re

import pytest
from conftest import ROOT

import datafusion_paimon as paimon

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if "```python" in page.read_text()]
assert PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_they_say(page, capsys):
    names = {}
    for language, text in re.findall(r"(?ms)^```(python|sql)\n(.*?)^```", page.read_text()):
        if language == "sql":
            paimon.connect("warehouse").sql(text)
            continue
        exec(text, names)
        printed = capsys.readouterr().out
        for said in re.findall(r"print\(.*\)  # (.*)", text):
            assert said in printed.splitlines()
