// Line charts of the curves in the summary.

function ticksBetween(low, high, leastStep = 0) {
  if (!(high - low > 1e-9 * Math.abs(high))) return [low];
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(leastStep, power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function tickText(value) {
  const notation = Math.abs(value) >= 1e4 ? "compact" : value && Math.abs(value) < 1e-3 ? "scientific" : "standard";
  return value.toLocaleString("en-US", { notation, maximumSignificantDigits: 6 });
}

function scaleOf(values, from, to) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const scale = (value) => from + (to - from) * (high > low ? (value - low) / (high - low) : 0.5);
  return Object.assign(scale, { low, high });
}

function chart({ title, x_label: unit, x, y }) {
  const [right, top, bottom] = [385, 8, 128];
  const up = scaleOf(y, bottom, top);
  const left = Math.max(52, ...ticksBetween(up.low, up.high).map((tick) => 8 + 7.5 * tickText(tick).length));
  const across = scaleOf(x, left, right);
  const span = `${brief(y[0])} to ${brief(y.at(-1))}`;
  const drawing = svg(
    "svg",
    { class: "chart", viewBox: "0 0 400 162", role: "img", "aria-label": `${title} by ${unit}: ${span}` },
    ...ticksBetween(up.low, up.high).flatMap((tick) => [
      svg("line", { x1: left, x2: right, y1: up(tick), y2: up(tick) }),
      svg("text", { x: left - 6, y: up(tick) + 4, "text-anchor": "end" }, tickText(tick)),
    ]),
    ...ticksBetween(across.low, across.high, 1).map((tick) =>
      svg("text", { x: across(tick), y: bottom + 16, "text-anchor": "middle" }, tickText(tick)),
    ),
    svg("text", { x: (left + right) / 2, y: bottom + 31, "text-anchor": "middle" }, unit),
    svg("polyline", { points: x.map((value, i) => `${across(value)},${up(y[i])}`).join(" ") }),
    svg("circle", { cx: across(x.at(-1)), cy: up(y.at(-1)), r: 3 }),
  );
  return element("div", { class: "card" }, element("h3", {}, `${title} `, element("small", {}, span)), drawing);
}
