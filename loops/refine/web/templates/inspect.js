// Runs inside a draft. `boxes` lists what is painted; `rules` gives, for each rule, a fault or null for each element.
// These see through open shadow roots.
const within = (root) => [...root.querySelectorAll("*")].flatMap((each) => (each.shadowRoot ? [each, ...within(each.shadowRoot)] : [each]));
const everything = within(document);
const all = (selector) => everything.filter((each) => each.matches(selector));
const parent = (element) => element.assignedSlot || element.parentElement || element.getRootNode().host;
const hidden = (element) => element && (element.matches("[aria-hidden=true]") || hidden(parent(element)));
const inBody = () => everything.filter((each) => each.getRootNode() !== document || document.body?.contains(each));
const visible = (element) => element.checkVisibility({ visibilityProperty: true, opacityProperty: true });
const exposed = (selector) => all(selector).filter((each) => visible(each) && !hidden(each));
const hex = (colour) => "#" + colour.slice(0, 3).map((part) => Math.round(part).toString(16).padStart(2, "0")).join("");

// A CSS selector for this element alone, as short as it can be.
function selector(element) {
  const tag = CSS.escape(element.localName);
  const own = [element.id && `#${CSS.escape(element.id)}`, tag, ...[...element.classList].map((name) => `${tag}.${CSS.escape(name)}`)];
  const root = element.getRootNode();
  const unique = own.find((each) => each && root.querySelectorAll(each).length === 1);
  if (unique || !element.parentElement) return (root.host ? `${selector(root.host)} >> ` : "") + (unique || tag);
  return `${selector(element.parentElement)} > ${tag}:nth-child(${[...element.parentElement.children].indexOf(element) + 1})`;
}

// A canvas turns any CSS colour, such as oklch(), into red, green, blue and alpha.
const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
function rgba(colour) {
  pen.clearRect(0, 0, 1, 1);
  pen.fillStyle = colour;
  pen.fillRect(0, 0, 1, 1);
  return [...pen.getImageData(0, 0, 1, 1).data];
}
const over = (top, under) => under.map((part, index) => part + ((top[index] - part) * top[3]) / 255);

// The colour behind an element, or null where an image makes it unknown.
function backdrop(element) {
  if (!element) return [255, 255, 255];
  const style = getComputedStyle(element);
  if (style.backgroundImage !== "none") return null;
  const own = rgba(style.backgroundColor);
  const under = own[3] === 255 ? [0, 0, 0] : backdrop(parent(element));
  return under && over(own, under);
}

function boxes() {
  const standsOut = (each) => backdrop(each) && String(backdrop(each)) !== String(backdrop(parent(each)));
  return inBody()
    .filter((each) => each !== document.body && visible(each) && standsOut(each))
    .slice(0, 200)
    .map((each) => {
      // Inside the borders, since that is the block of colour that a screenshot shows.
      const style = getComputedStyle(each);
      const [left, top, right, bottom] = ["Left", "Top", "Right", "Bottom"].map((side) => parseFloat(style[`border${side}Width`]));
      const { x, y, width, height } = each.getBoundingClientRect();
      const box = [x + left, y + top, width - left - right, height - top - bottom];
      return [selector(each), box.map(Math.round), backdrop(each).map(Math.round)];
    });
}

function luminance(colour) {
  const [r, g, b] = colour.map((part) => part / 255).map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
  return 0.2126 * r + 0.7152 * g + 0.0722 * b;
}

function contrast(element) {
  const style = getComputedStyle(element);
  const back = backdrop(element);
  const [dark, light] = [over(rgba(style.color), back), back].map(luminance).sort((a, b) => a - b);
  const ratio = (light + 0.05) / (dark + 0.05);
  const size = parseFloat(style.fontSize);
  const needed = size >= 24 || (size >= 18.66 && style.fontWeight >= 700) ? 3 : 4.5;
  const shown = (Math.floor(ratio * 100) / 100).toFixed(2);
  return ratio >= needed ? null : `${selector(element)} has text with a contrast of ${shown} on ${hex(back)}, and needs ${needed}`;
}

function label(element) {
  const by = (element.getAttribute("aria-labelledby") || "").split(/\s+/).map((id) => element.getRootNode().getElementById(id));
  const texts = [...by, ...(element.labels || [])].map((each) => each?.textContent);
  return [...texts, element.getAttribute("aria-label"), element.getAttribute("title")].join("").trim();
}

function name(element) {
  const slotted = [...element.querySelectorAll("slot")].flatMap((slot) => slot.assignedNodes({ flatten: true }));
  const parts = [...within(element), ...slotted.filter((node) => node.nodeType === Node.ELEMENT_NODE)];
  const shadows = [element, ...parts].map((each) => each.shadowRoot).filter(Boolean).flatMap((root) => [...root.childNodes]);
  const texts = [...slotted, ...shadows].filter((node) => node.localName !== "style").map((node) => node.textContent);
  const inner = [...parts.map((each) => each.getAttribute("alt") || label(each)), ...texts];
  const value = element.localName === "input" ? element.value || element.alt || /submit|reset/.test(element.type) || "" : "";
  return [label(element), element.textContent, value, ...inner].join("").trim();
}

function rules() {
  const rule = (elements, holds, fault) => elements.map((each, index) => (holds(each, index) ? null : `${selector(each)} ${fault}`));
  const root = [document.documentElement];
  const buttons = "[type=button], [type=submit], [type=reset], [type=image]";
  const headings = exposed("h1, h2, h3, h4, h5, h6");
  const level = (heading) => (heading ? Number(heading.localName[1]) : 0);
  const hasText = (each) => [...each.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return [
    rule(root, (html) => html.lang.trim(), "has no lang attribute"),
    rule(root, () => document.title.trim(), "has no title element"),
    rule(root, () => headings.some((each) => level(each) === 1), "has no h1"),
    rule(headings.slice(1), (each, index) => level(each) <= level(headings[index]) + 1, "skips a heading level"),
    rule(exposed("img:not([role=presentation], [role=none])"), (each) => each.hasAttribute("alt") || label(each), "has no alt text"),
    rule(exposed(`input:not(${buttons}), select, textarea`), label, "has no label"),
    rule(exposed(`a[href], button, [role=button], input:is(${buttons})`), name, "has no name"),
    rule(all("[id]:not([id=''])"), (each) => each.getRootNode().getElementById(each.id) === each, "repeats an id"),
    inBody().filter((each) => visible(each) && !hidden(each) && !each.matches(":disabled") && hasText(each) && backdrop(each)).map(contrast),
  ];
}

// What is lazy is part of a page's weight, whether the browser or the page's own script loads it on scrolling.
function loadEverything() {
  const lazy = all("[loading=lazy]");
  lazy.forEach((each) => (each.loading = "eager"));
  (async () => {
    for (let screen = 0; screen < 100 && screen * innerHeight < document.documentElement.scrollHeight; screen++) {
      scrollTo({ top: screen * innerHeight, behavior: "instant" });
      await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    }
    await Promise.allSettled(within(document).filter((each) => each.localName === "img").map((each) => each.decode()));
    window.everythingLoaded = "yes";
  })();
  return true;
}
