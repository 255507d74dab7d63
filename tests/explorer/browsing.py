"""Reading the page as its user sees it."""

import base64
import io

import numpy as np
from PIL import Image

PHONE = (390, 720)
VIEW = "section:not([hidden])"
STAGE = f"{VIEW} .stage > canvas:first-child"
ORANGE, YELLOW = (255, 122, 26), (255, 233, 77)


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def click(page, selector, **options):
    page.click(selector, **options)
    return settled(page)


def text(page, selector):
    return settled(page).inner_text(f"{VIEW} {selector}")


def pressed(page, label):
    return settled(page).get_attribute(f'{VIEW} [aria-label="{label}"] [aria-pressed=true]', "title")


def pixels(page, canvas):
    uri = settled(page).locator(canvas).evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("RGBA"))


def _placement(page, shape):
    """Return the scale and the corner of an image of this shape, when the viewer shows all of it."""
    box = page.locator(STAGE).bounding_box()
    size = np.array([box["height"], box["width"]])
    scale = (size / shape).min()
    return scale, (size - scale * np.array(shape)) / 2


def seen(page, shape):
    """Return the viewer's colour at the middle of each pixel of its image."""
    scale, corner = _placement(settled(page), shape)
    rows, columns = (
        ((np.arange(n) + 0.5) * scale + at).astype(int) for n, at in zip(shape, corner, strict=True)
    )
    return pixels(page, STAGE)[np.ix_(rows, columns)][..., :3]


def marked_box(page, shape, colour):
    """Return the top, left, bottom and right, in the image's pixels, of what is drawn in a colour."""
    scale, corner = _placement(settled(page), shape)
    places = np.argwhere((abs(pixels(page, STAGE)[..., :3].astype(int) - colour) < 30).all(axis=2))
    return np.concatenate([(places.min(axis=0) - corner) / scale, (places.max(axis=0) + 1 - corner) / scale])


def click_pixel(page, shape, row, column):
    scale, (top, left) = _placement(page, shape)
    return click(page, STAGE, position={"x": left + (column + 0.5) * scale, "y": top + (row + 0.5) * scale})


def is_in_sight(page, selector):
    """Say whether the middle of an element is on the screen, with nothing over it."""
    return page.locator(selector).first.evaluate("""(node) => {
        const box = node.getBoundingClientRect();
        return node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
    }""")


def searched(page, query):
    """Return what the search box answers."""
    page.fill("#query", "")
    page.wait_for_selector("#hits", state="hidden")
    page.fill("#query", query)
    return page.wait_for_selector("#hits").inner_text().strip()


def camera(page):
    """Return the viewer's middle row and column and its span, as the address has them, or "whole"."""
    zoom = settled(page).evaluate("() => (writeAddress(), new URLSearchParams(location.hash).get('zoom'))")
    return zoom if zoom in (None, "whole") else np.array(zoom.split("_"), float)


def pinch(page, start, stop):
    """Move two fingers, one each side of the viewer's middle, from one distance to another."""
    box, session = page.locator(STAGE).bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for kind, gap in [
        ("touchStart", start),
        *(("touchMove", each) for each in np.linspace(start, stop, 5)[1:]),
    ]:
        fingers = [{"x": x + side * gap / 2, "y": y} for side in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()
