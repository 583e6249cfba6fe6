import json
import math
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from refinterp.report import figures, html
from refinterp.results import NodeScore
from refinterp.sweep.baseline import compare
from tests.report.samples import BORDER, HOSTILE_NAMES, everything, pools, report, result, variants, wrong


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def outline(self):
        return [(tag, sorted(attributes)) for tag, attributes in self.elements]


def large():
    scores = [NodeScore(f"layer{i}", "Conv" if i % 2 else "Relu", "right", i % 7 / 10, 1e-7) for i in range(6000)]
    scores[4321] = NodeScore(HOSTILE_NAMES["html"], "AveragePool", "wrong", math.inf, 0.3)
    return report(result(wrong(scores[4321].name), total=6000, scores=tuple(scores)))


def test_shows_verdicts_and_findings_and_needs_nothing_else():
    source = html.render(everything())
    page = Page(source)
    for expected in "6 of 509 nodes wrong", "all 509 layers right", "count_include_pad=1", "bad.onnx is empty", "avx2":
        assert expected in page.text
    assert all(a[key].startswith("#") for _, a in page.elements for key in ("src", "href") if key in a)
    assert not re.search(r"https?:|url\(|@import", source)


def test_a_plot_stays_small_and_keeps_the_fault():
    drawn = figures.plot(large().results[0].scores, "share", (-3, 1))
    [fault] = [point for point in drawn.points if point.faulty]
    assert len(drawn.points) < 300
    assert fault.x == pytest.approx(figures.WIDTH * 4321 / 6000, abs=0.2) and fault.y == 0
    assert all(drawn.one < point.y <= figures.HEIGHT for point in drawn.points if point is not fault)


def test_heat_map_marks_the_wrong_cells():
    [(opacity, path)] = figures.shades(BORDER)
    assert opacity == 1 and path.count("M") == 8 and "M1 1" not in path
    assert figures.shades([[0, 1e-9]])[0][0] > 0.3


@pytest.mark.parametrize("name", HOSTILE_NAMES.values(), ids=HOSTILE_NAMES)
def test_names_do_no_harm(name):
    checked, harmless = variants(name)[2], variants("x")[2]
    source = html.render(checked, compare(checked, pools()))
    assert Page(source).outline() == Page(html.render(harmless, compare(harmless, pools()))).outline()
    assert source.replace("\n", "").isprintable() and len(source) < 120_000


DRIVER = """<iframe src="report.html"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, seen = [];
  const look = () => seen.push([page.querySelector("output").value, page.querySelector(".nodes tbody").rows.length,
                                page.querySelector(".nodes td:nth-child(2)").textContent]);
  const type = (text) => {
    const search = page.querySelector("[type=search]");
    search.value = text;
    search.dispatchEvent(new Event("input", {bubbles: true}));
  };
  look();
  page.querySelector("th").click(); look();
  type("conv layer599"); look();
  type(""); page.querySelector("[type=checkbox]").click(); look();
  document.querySelector("pre").textContent = JSON.stringify({seen, images: page.images.length});
};
</script>"""


@pytest.mark.slow
def test_the_node_table_works_in_a_browser(tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        pytest.skip("needs Chromium")
    (tmp_path / "report.html").write_text(html.render(large()), encoding="utf-8")
    (tmp_path / "driver.html").write_text(DRIVER)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, (tmp_path / "driver.html").as_uri()], capture_output=True, text=True, timeout=180)
    fault = HOSTILE_NAMES["html"]
    assert json.loads(Page(re.search("<pre>.*?</pre>", dom.stdout)[0]).text) == {
        "seen": [
            ["6,000 of 6,000", 100, fault],
            ["6,000 of 6,000", 100, "layer0"],
            ["6 of 6,000", 6, "layer599"],
            ["1 of 6,000", 1, fault],
        ],
        "images": 0,
    }
