// The report's data, and helpers for building the page. Text only ever enters it as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** Attributes that are undefined and children that are false are left out. Arrays of children are opened. */
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function refill(node, ...children) {
  node.replaceChildren();
  return filled(node, {}, children);
}

const small = (...children) => element("small", {}, ...children);
const note = (...sentences) => element("p", { class: "note" }, sentences.filter(Boolean).join(" "));
const heading = (text, remark) => element("h3", {}, text, remark && [" ", small(remark)]);
const pane = (name, ...children) => element("div", { class: `pane ${name}` }, ...children);
const shareBar = (share) => element("span", { class: "share", style: `width: ${100 * share}%` });
const swatch = (colour) => element("i", { class: "swatch", style: `background: rgb(${colour})` });

const whole = (number) => Math.round(number).toLocaleString("en-US");
const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
const brief = (number) => (Math.abs(number) >= 1000 ? whole(number) : String(Number(number.toPrecision(4))));
const percent = (share) => (share > 0 && share < 0.001 ? "under 0.1%" : `${Number((100 * share).toFixed(1))}%`);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const greatest = (items, measure) => items.reduce((a, b) => (measure(b) > measure(a) ? b : a), items[0]);

const numberAndCount = (number, count) => element("span", { class: "caption" }, element("b", {}, String(number)), small(compact(count)));
const compact = (count) => (count < 10000 ? whole(count) : count.toLocaleString("en-US", { notation: "compact" }));

/** Say how many of all there are: "12", or "the first 12 of 300". */
const firstOf = (count, all) => (count < all ? `the first ${whole(count)} of ${whole(all)}` : whole(all));

/** A file's name or an id. Lines break after its punctuation, and never inside a number. */
function nameLabel(name) {
  const pieces = name.split(/(\d+)/).map((piece, i) => (i % 2 ? element("span", { class: "number" }, piece) : piece.split(/(?<=[_/:])/).map((part) => [part, /[_/:]$/.test(part) && element("wbr")])));
  return element("span", { class: "name" }, pieces);
}

const plainButton = (text, label, onclick) => element("button", { type: "button", class: "plain", title: label, "aria-label": label, onclick }, text);

/** Return a function that gives `make(key)`, and calls it once for each key. */
function remembered(make) {
  const made = new Map();
  return (key) => (made.has(key) ? made : made.set(key, make(key))).get(key);
}

/** Return a function that calls `make` only when its key differs from the last, so that lists keep the focus. */
function whenChanged() {
  let last = {};
  return (key, make) => key !== last && make((last = key));
}

/** A button in a list. Its `item` is what it stands for. */
function tile(item, label, onclick, ...children) {
  const button = element("button", { type: "button", title: label, "aria-label": label, tabindex: -1, onclick }, ...children);
  return Object.assign(button, { item });
}

const buttonsOf = (list) => [...list.querySelectorAll("button")];

/** Make one button the list's stop for Tab. */
function stopAt(list, button) {
  for (const old of list.querySelectorAll('button[tabindex="0"]')) old.tabIndex = -1;
  if (button) button.tabIndex = 0;
}

/** Replace a list's buttons. If it had the keyboard's focus, it keeps it. */
function fillList(list, children) {
  const hadFocus = list.contains(document.activeElement);
  refill(list, children);
  stopAt(list, list.querySelector("button"));
  if (hadFocus) list.querySelector("button")?.focus({ preventScroll: true });
  return list;
}

/** Bring a node that is out of sight to the middle of the list or the pane that scrolls. Nothing else moves. */
function reveal(node) {
  let frame = node.parentElement;
  while (frame && getComputedStyle(frame).overflowY === "visible") frame = frame.parentElement;
  if (!frame) return;
  const [inner, outer] = [node, frame].map((each) => each.getBoundingClientRect());
  const shift = (start, end) => (inner[start] < outer[start] || inner[end] > outer[end] ? (inner[start] + inner[end] - outer[start] - outer[end]) / 2 : 0);
  frame.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

/** Mark the chosen buttons. If the user is in the list the first gets the focus, and else it may be revealed. */
function press(list, isPressed, isRevealed = false) {
  for (const button of buttonsOf(list)) button.setAttribute("aria-pressed", isPressed(button.item));
  const first = list.querySelector('[aria-pressed="true"]');
  if (!first || first === document.activeElement) return;
  stopAt(list, first);
  if (list.contains(document.activeElement)) first.focus();
  else if (isRevealed) reveal(first);
}

/** Return the nearest button above (-1) or below (1) another. */
function nextInColumn(buttons, from, direction) {
  const start = from.getBoundingClientRect();
  let [best, least] = [undefined, Infinity];
  for (const button of buttons) {
    const box = button.getBoundingClientRect();
    const ahead = direction * (box.top - start.top);
    const distance = 3 * ahead + Math.abs(box.left - start.left);
    if (ahead > 2 && distance < least) [best, least] = [button, distance];
  }
  return best;
}

/** A list of tiles that is one stop for Tab. Arrow keys, Home and End move in it, and choose if `choosing`. */
function list(kind, label, children = [], choosing = true) {
  const onkeydown = (event) => {
    const buttons = buttonsOf(node);
    const at = buttons.indexOf(event.target);
    const move = {
      ArrowLeft: () => buttons[at - 1],
      ArrowRight: () => buttons[at + 1],
      ArrowUp: () => nextInColumn(buttons, event.target, -1),
      ArrowDown: () => nextInColumn(buttons, event.target, 1),
      Home: () => buttons[0],
      End: () => buttons.at(-1),
    }[event.key];
    if (!move || at < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const next = move();
    next?.focus();
    if (choosing) inPlace(() => next?.click());
  };
  const onfocusin = ({ target }) => target.matches("button") && stopAt(node, target);
  const node = element("div", { class: kind, role: "toolbar", "aria-label": label, onkeydown, onfocusin });
  return fillList(node, children);
}

/** Thousands of pictures would take seconds to draw, so each is drawn as it comes into view. */
const nearView = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearView.unobserve(target);
    target.draw(target);
  }
});

function lazily(node, draw) {
  nearView.observe(Object.assign(node, { draw }));
  return node;
}
