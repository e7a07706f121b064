"""A first draft of the page, and a refiner that mends it from the feedback alone, one stage's faults at a time.

Rules stand in for a model here, so that the example needs no key. They never see the design.
"""

import re

from loopledger.loops.refine import Feedback

SKETCH = """<!doctype html>
<html>
<head>
<title>{name}</title>
<style>
body {{ margin: 0; font: 16px sans-serif; }}
body > * {{ position: absolute; box-sizing: border-box; margin: 0; border: 0; font: inherit; }}
h1 {{ left: 0; top: 0; width: 640px; height: 110px; padding: 20px 32px; background: #444; color: #fff; }}
h1 {{ font: bold 26px sans-serif; }}
p {{ left: 10px; top: 130px; width: 480px; height: 110px; padding: 24px; background: #ddd; }}
input {{ left: 10px; top: 260px; width: 300px; height: 32px; background: #eee; }}
button {{ left: 330px; top: 260px; width: 120px; height: 32px; background: #666; color: #fff; }}
</style>
</head>
<body>
<h1>{name}</h1>
<p>{pitch}</p>
<input type="email">
<button onclick="this.textContent = 'Thank you'">Subscribe</button>
</body>
</html>
"""


def sketch(task: dict[str, str]) -> str:
    return SKETCH.format(**task)


def mend(html: str, feedback: Feedback) -> str:
    steps = {"LAYOUT": move, "STYLE": paint, "POLISH": label}
    # The stage's own faults come first. If it has none, any that remain.
    for step in (steps[feedback.stage], *steps.values()):
        if (mended := step(html, feedback)) != html:
            return mended
    return html


def move(html: str, feedback: Feedback) -> str:
    found = re.findall(r"visual: (.+) is \d+x\d+ .* should be (\d+)x(\d+) at \((\d+), (\d+)\)", feedback.text)
    rules = [f"{name} {{ width: {w}px; height: {h}px; left: {x}px; top: {y}px; }}\n" for name, w, h, x, y in found]
    return html.replace("</style>", "".join(rules) + "</style>")


def paint(html: str, feedback: Feedback) -> str:
    found = re.findall(r"visual: (.+) has the background .* should have (#\w+)", feedback.text)
    rules = [f"{name} {{ background: {colour}; }}\n" for name, colour in found]
    return html.replace("</style>", "".join(rules) + "</style>")


def label(html: str, feedback: Feedback) -> str:
    if "has no lang attribute" in feedback.text:
        html = html.replace("<html>", '<html lang="en">')
    if "input has no label" in feedback.text:
        html = re.sub(r'<input type="(\w+)"', r'\g<0> aria-label="Your \1"', html)
    return html
