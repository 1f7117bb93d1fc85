"""What the docs show is what the product does."""

import re
import shlex

from tests.support import ROOT, run
from tools import picture

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_picture_is_current():
    assert picture.PICTURE.read_text() == picture.render(), "run `make docs`"
    assert "parallel.attention-heads" in picture.PICTURE.read_text()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert len(links) > len(PAGES)
    for page, anchor in links:
        assert page.exists() and (not anchor or anchor in anchors(page)), (page, anchor)


def test_the_report_in_the_chinese_quick_start_is_printed(model):
    text = (ROOT / "docs/quickstart.zh-CN.md").read_text("utf-8")
    command, shown = re.findall(r"(?s)```console\n\$ vllm-preflight (.*?)\n(.*?)```", text)[0]
    words = shlex.split(command)
    model.rename(words[0])
    assert set(shown.splitlines()) - {"..."} <= set(run(*words).stdout.splitlines())
