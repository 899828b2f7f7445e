"""The HTML report in Debian's Chromium."""

from dataclasses import replace

import pytest

from envcheck.matrix import Matrix
from envcheck.report import html
from envcheck.report.overview import Overview
from envcheck.rules.builtin import RULES
from tests.support import reports
from tests.support.needs import need_tool
from tests.support.roots import Root

pytestmark = pytest.mark.integration
# The lowest contrast of any text with the nearest background behind it, as WCAG 2 reckons it
CONTRAST = """() => {
  const paint = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const light = (colour) => {
    paint.fillStyle = colour;
    paint.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data]
      .map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const texts = [...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && node.innerText);
  const ratios = texts.map((node) => light(getComputedStyle(node).color) / light(behind(node)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # only `nox -s integration` installs it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need_tool("chromium"))


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    first, matrix = reports.judged(
        reports.nvidia(Root(tmp_path_factory.mktemp("nvidia"))), "train:1.4"
    )
    second, _ = reports.judged(reports.amd(Root(tmp_path_factory.mktemp("amd"))), "train:1.4-rocm")
    return replace(
        first, targets=first.targets + second.targets, findings=first.findings + second.findings
    ), matrix


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report.

    No page may ask for anything, raise, open a dialog or break its own policy.
    """
    events = []

    def opened(report, matrix, **options):
        path = tmp_path / "report.html"
        path.write_text(html.render(Overview(report, matrix), RULES), "utf-8")
        page = browser.new_page(**options)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda seen: events.append(seen))
        page.on(
            "request", lambda request: request.url == path.as_uri() or events.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert events == []


def cards(page):
    return page.locator("article:visible h3").all_inner_texts()


def test_search_and_filters_by_keyboard(show, rich):
    page = show(*rich)
    everything = cards(page)
    page.keyboard.type("/ncclcommregister")
    assert ["library-shadowed" in card for card in cards(page)] == [True]
    page.keyboard.press("Escape")
    assert cards(page) == everything
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.press("Space")
    assert cards(page) == [card for card in everything if "FAIL" not in card] != []
    page.locator(".grid a", has_text="library-shadowed").first.press("Enter")
    assert "ncclCommRegister" in page.locator(":target:visible").inner_text()
    page.select_option("#host", reports.HOSTS[1])
    page.select_option("#section", label="train:1.4")
    assert ["library-shadowed" in card for card in cards(page)] == [True]
    page.fill("#search", "libz.so")
    assert page.locator(".routes li:visible").count() == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_can_be_read_and_the_button_swaps_them(show, rich, scheme):
    page = show(*rich, color_scheme=scheme)
    assert page.evaluate(CONTRAST) >= 4.5
    background = "() => getComputedStyle(document.body).backgroundColor"
    before = page.evaluate(background)
    assert (before == "rgb(15, 18, 24)") == (scheme == "dark")
    page.click("#theme")
    assert page.evaluate(background) != before


def test_without_scripts(show, rich):
    page = show(*rich, java_script_enabled=False)
    assert "Remove /opt/conda/lib" in page.inner_text("main")
    assert page.locator(".coverage:visible").count() == 2
    assert page.locator("button:visible, input:visible").count() == 0


def test_a_phone_does_not_scroll_sideways_and_hostile_text_does_nothing(show, rich):
    for report in (rich, (reports.saying(reports.HOSTILE + "x" * 500), Matrix())):
        page = show(*report, viewport={"width": 320, "height": 640})
        assert page.evaluate("() => document.documentElement.scrollWidth") == 320
    assert reports.SHOWN in page.inner_text("article p")


@pytest.mark.parametrize("odd", [[42, 423], range(1000)])
def test_a_thousand_nodes(show, rich, odd):
    page = show(*reports.cluster(rich[0], 1000, odd))
    assert page.locator(".nodes i").count() == 1000
    page.fill("#search", "n423")
    assert ["slurm://n423" in card for card in cards(page)] == [True]
    page.click('.nodes i[title="slurm://n1000"]')
    assert ["target-error" in card for card in cards(page)] == [True]
