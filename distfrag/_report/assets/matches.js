// One label across the sample: the patches that have it, and where they lie in their images.

const COMMON_LABELS = 8;
const SOURCE_SIDE = 800;
const SOURCES_AT_FIRST = 12;

function matchesOf(choice) {
  return data.patches.map((patch) => ({ patch, node: chosenNode(patch, choice) })).filter(({ node }) => node);
}

/** Return, for each label after a level, the patches that have it. */
function labelsAt(level) {
  const labels = new Map();
  for (const patch of data.patches) {
    for (const node of cutAt(patch, level)) {
      if (!labels.has(node.label)) labels.set(node.label, []);
      labels.get(node.label).push({ patch, node });
    }
  }
  return labels;
}

const largest = (matches) => matches.reduce((a, b) => (areaOf(b.patch, b.node) > areaOf(a.patch, a.node) ? b : a));

/** What one patch adds to a label's rank. By area alone, flat backgrounds would fill the list. */
const RANKINGS = {
  detail: ({ patch, node }) => areaOf(patch, node) * patch.contrast ** 2,
  area: ({ patch, node }) => areaOf(patch, node),
  count: () => 1,
};

/** Return the first few of the labels that are in several patches, each with its largest region. */
function recurringLabels(level, ranking) {
  const recurring = [...labelsAt(level)].filter(([, matches]) => matches.length > 1);
  const ranked = recurring.map(([label, matches]) => {
    return { label, matches, rank: matches.reduce((sum, match) => sum + RANKINGS[ranking](match), 0) };
  });
  const first = ranked.sort((a, b) => b.rank - a.rank).slice(0, COMMON_LABELS);
  return first.map(({ label, matches }) => ({ label, count: matches.length, ...largest(matches) }));
}

async function showCommon(level, ranking, isCurrent) {
  const shown = recurringLabels(level, ranking);
  await Promise.all(shown.map(({ patch }) => unpack(patch)));
  if (!isCurrent()) return;
  const button = ({ label, count, patch, node }) => {
    const text = `${choiceName({ level, label })}, in ${whole(count)} patches`;
    const open = () => choose({ level, label }, patch);
    return Object.assign(tile(text, open, regionThumbnail(patch, node), `in ${whole(count)}`), { label });
  };
  const things = level ? `labels at level ${level}` : "fragments";
  byId("common-title").textContent = shown.length ? `Recurring ${things}` : `No ${things} recur in the sample`;
  fillList(byId("common"), shown.map(button));
}

function boxOf(patch, scale) {
  return [patch.left, patch.top, data.patchWidth, data.patchHeight].map((length) => scale * length);
}

function drawSource(canvas, image, matches) {
  const scale = SOURCE_SIDE / Math.max(image.width, image.height);
  [canvas.width, canvas.height] = [image.width, image.height].map((side) => Math.ceil(scale * side));
  const context = canvas.getContext("2d");
  context.fillStyle = `rgb(${PAPER})`;
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (image.backdrop) context.drawImage(image.backdrop, 0, 0, canvas.width, canvas.height);
  else for (const { patch } of matches) context.drawImage(patch.picture, ...boxOf(patch, scale));
  for (const { patch, node } of matches) {
    const regions = regionsUnder(node);
    context.drawImage(paintSheet(patch, (region) => [...MARK, regions.has(region) ? 150 : 0]), ...boxOf(patch, scale));
  }
  const outline = (patch, colour, width, least) => {
    const [left, top, across, down] = boxOf(patch, scale);
    const margin = Math.max(0, least - Math.max(across, down)) / 2;
    [context.strokeStyle, context.lineWidth] = [colour, width];
    context.strokeRect(left - margin, top - margin, across + 2 * margin, down + 2 * margin);
  };
  for (const { patch } of matches) outline(patch, `rgb(${MARK})`, 2.5, 10);
  if (matches.some(({ patch }) => patch === state.patch)) {
    outline(state.patch, "#000", 9, 26);
    outline(state.patch, "#ffe94d", 4.5, 26);
  }
}

function sourceFigure(image, matches) {
  const openNearest = ({ offsetX, offsetY, target }) => {
    const x = (offsetX / target.clientWidth) * image.width - data.patchWidth / 2;
    const y = (offsetY / target.clientHeight) * image.height - data.patchHeight / 2;
    const away = ({ patch }) => Math.hypot(patch.left - x, patch.top - y);
    choose(state.choice, matches.reduce((a, b) => (away(b) < away(a) ? b : a)).patch);
  };
  const count = counted(matches.length, "patch", "patches");
  const canvas = element("canvas", { role: "img", "aria-label": `${count} in ${imageName(image)}`, onclick: openNearest });
  const missing = image.picture ? "" : `; not drawn, as ${image.reason ?? "this file has no room for it"}`;
  const caption = element("figcaption", { title: image.file }, `${imageName(image)} `, element("small", {}, count + missing));
  return Object.assign(element("figure", {}, canvas, caption), { draw: () => drawSource(canvas, image, matches) });
}

async function sourcesOf(matches) {
  const byImage = new Map();
  for (const match of matches) {
    const image = data.images[match.patch.image];
    if (!image || (image.width === data.patchWidth && image.height === data.patchHeight)) continue;
    if (!byImage.has(image)) byImage.set(image, []);
    byImage.get(image).push(match);
  }
  for (const image of byImage.keys()) if (image.picture) image.backdrop ??= await decodePicture(image.picture);
  return [...byImage].sort((a, b) => b[1].length - a[1].length || !a[0].picture - !b[0].picture);
}

function addSources(sources) {
  const figures = sources.slice(0, SOURCES_AT_FIRST).map((source) => sourceFigure(...source));
  for (const figure of figures) figure.draw();
  byId("sources").append(...figures);
  const others = sources.slice(SOURCES_AT_FIRST);
  if (!others.length) return;
  const showMore = ({ target }) => {
    target.parentNode.remove();
    addSources(others);
    byId("sources").querySelector("button")?.focus();
  };
  const more = element("button", { class: "plain", onclick: showMore }, `More: ${counted(others.length, "other image")}`);
  byId("sources").append(element("p", { class: "note" }, more));
}

async function showMatches(choice, isCurrent) {
  const matches = choice ? matchesOf(choice) : [];
  const [sources] = await Promise.all([sourcesOf(matches), ...matches.map(({ patch }) => unpack(patch))]);
  if (!isCurrent()) return;
  const swatch = choice?.label !== undefined && element("i", { class: "swatch", style: `background: ${cssColour(choice.label)}` });
  const count = `is in ${whole(matches.length)} of ${counted(data.patches.length, "sampled patch", "sampled patches")}`;
  byId("label-title").replaceChildren(swatch || "", choice ? `${choiceName(choice)} ${count}` : "No label is chosen");
  byId("label-note").textContent = !choice
    ? "Choose a region, a node or another patch."
    : `Its region in each, largest first${sources.length ? ", then where they lie, with the chosen patch in yellow" : ""}.`;
  for (const match of matches) match.area = areaOf(match.patch, match.node);
  const button = ({ patch, node }) =>
    Object.assign(tile(placeOf(patch), () => choose(choice, patch), regionThumbnail(patch, node)), { patch });
  fillList(byId("matches"), matches.sort((a, b) => b.area - a.area).map(button));
  byId("sources").replaceChildren();
  addSources(sources);
}

function markMatches() {
  press(byId("matches"), (button) => button.patch === state.patch);
  for (const figure of byId("sources").children) figure.draw?.();
}
