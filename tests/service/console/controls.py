"""Finding things as a user does, by their text."""

import re

from playwright.sync_api import expect

DROP = """(zone, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
    zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
OFF_SCREEN = """() => [...document.querySelectorAll("html, .stacks, figure, #evidence .scrolls")]
    .filter((each) => each.scrollWidth > Math.min(innerWidth, each.clientWidth + 1))
    .map((each) => each.ariaLabel ?? each.tagName)"""

# A longer word may have no line that could hold it.
BROKEN_WORDS = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const [range, broken] = [new Range(), []];
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\b\\w{2,20}\\b/g)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map((each) => each.top)).size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def control(page, label):
    return page.get_by_label(label, exact=True)


def drop(page, **tables):
    files = {
        f"{name}.csv": each if isinstance(each, str) else each.write_csv() for name, each in tables.items()
    }
    page.locator(".drop").evaluate(DROP, files)


def expect_plot(page, description):
    """It is wholly on the screen, and large enough for its labels to be read."""
    image = page.get_by_role("img", name=description).first
    expect(image).to_be_visible()
    expect(image).not_to_have_js_property("naturalWidth", 0)
    assert image.evaluate("(it) => it.offsetWidth / it.naturalWidth") > 0.72
    assert image.evaluate("(it) => it.getBoundingClientRect().right <= innerWidth")


def expect_to_fit(page):
    expect(page.locator(".loading")).to_have_count(0)
    assert page.evaluate(OFF_SCREEN) == [], page.url
    assert page.evaluate(BROKEN_WORDS) == [], page.url


def press(page, name):
    """Tabs to the control of that text or label, and gives it."""
    expect(page.locator(".loading")).to_have_count(0)
    for _ in range(60):
        page.keyboard.press("Tab")
        if (
            page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).textContent.trim()")
            == name
        ):
            return page.keyboard
    raise AssertionError(f"{name} cannot be reached by keyboard")


def figures(locator):
    text = locator.inner_text().replace("−", "-").replace(",", "")
    return [float(each) for each in re.findall(r"-?\d+(?:\.\d+)?", text)]
