// The spread of the scores, over that of the normal images, with a cut that the user can move.

const BINS = 60;

/** Return how many of some scores, the highest first, lie above a cut. */
function countAbove(scores, cut) {
  const count = scores.findIndex((score) => score <= cut);
  return count < 0 ? scores.length : count;
}

/** A few gross faults would squeeze the rest into a corner, so they share the last bin. */
function spanOf(scores, normal, threshold) {
  const low = Math.min(scores.at(-1), normal.at(-1) ?? Infinity, threshold ?? Infinity);
  const usual = Math.max(scores[Math.floor(0.02 * scores.length)], normal[0] ?? -Infinity, threshold ?? -Infinity);
  const high = Math.max(usual, Math.min(scores[0], usual + (usual - low) / 2));
  const margin = (high - low) / BINS || 1;
  return { low: low - margin, high: high + margin };
}

class Cut {
  /** `scores` and `normal` have the highest first. */
  constructor(scores, normal, threshold, onmove) {
    const { low, high } = spanOf(scores, normal, threshold);
    this.shareOf = (score) => clamp((score - low) / (high - low), 0, 1);
    const digits = clamp(3 - Math.floor(Math.log10(high - low)), 0, 20);
    const moveTo = (cut) => inPlace(() => onmove(+cut.toFixed(digits)));
    const onpointermove = (event) => {
      const box = this.plot.getBoundingClientRect();
      if (event.buttons) moveTo(low + (high - low) * clamp((event.clientX - box.left) / box.width, 0, 1));
    };
    const onpointerdown = (event) => (this.plot.setPointerCapture(event.pointerId), onpointermove(event));
    const row = (kind, values) => element("div", { class: `bins ${kind}` }, this.bins(values));
    const key = (colour, text) => [element("i", { class: "swatch", style: `background: var(--${colour})` }), text];
    const legend = small(key("accent", "Scores. "), normal.length > 0 && key("soft", "Held-out normal images. "), "Drag the cut.");
    const tick = (value) => element("small", { style: `left: ${100 * this.shareOf(value)}%` }, tickText(value));
    this.beyond = element("i", { class: "beyond" });
    this.plot = element("div", { class: "histogram", onpointerdown, onpointermove }, row("", scores), normal.length > 0 && row("mirrored", normal), this.beyond);
    this.input = element("input", { type: "number", step: 10 ** (2 - digits), autocomplete: "off", onchange: () => this.input.value !== "" && inPlace(() => onmove(+this.input.value)) });
    this.field = element("label", { class: "cut" }, "Cut ", this.input);
    this.node = element("div", {}, legend, this.plot, element("div", { class: "axis", "aria-hidden": true }, ticksBetween(low, high).map(tick)));
  }

  bins(scores) {
    const counts = Array(BINS).fill(0);
    for (const score of scores) counts[Math.min(BINS - 1, Math.floor(BINS * this.shareOf(score)))]++;
    const most = Math.max(...counts);
    return counts.map((count) => element("i", { style: `height: ${count && `max(2px, ${(100 * count) / most}%)`}` }));
  }

  show(cut) {
    this.beyond.style.left = `${100 * this.shareOf(cut)}%`;
    this.input.value = Number(cut.toPrecision(5));
  }
}
