// A patch's tree, the label over each of its pixels, and pictures of them.

const [LEAF, RULE, GROUP] = [0, 1, 2];
const OUTSIDE = [128, 132, 142, 140]; // Over what is not in a region. Grey shows on dark and on light.

const cssColour = (label) => `rgb(${labelColour(label)})`;

/** Return a patch's nodes, parents first. A leaf's `region` is the number that its pixels have in the map. */
function nodesOf(patch) {
  if (patch.nodes) return patch.nodes;
  const nodes = (patch.nodes = []);
  for (let at = 0; at < patch.tree.length; at += 5) {
    const [parent, kind, level, symbol, label] = patch.tree.slice(at, at + 5);
    nodes.push({ parent: nodes[parent], kind, level, symbol, label, children: [] });
    nodes[parent]?.children.push(nodes.at(-1));
  }
  patch.leaves = nodes.filter((node) => node.kind === LEAF).sort((a, b) => a.symbol - b.symbol);
  patch.leaves.forEach((leaf, i) => (leaf.region = i + 1));
  return nodes;
}

/** Return the nodes that carry a patch's labels after a level. */
function cutAt(patch, level) {
  return nodesOf(patch).filter((node) => node.level <= level && !(node.parent?.level <= level));
}

function regionsUnder(node) {
  const [regions, waiting] = [new Set(), [node]];
  while (waiting.length) {
    const next = waiting.pop();
    if (next.kind === LEAF) regions.add(next.region);
    waiting.push(...next.children);
  }
  return regions;
}

/**
 * A choice is a label after some level, or else one rule: a node that lies inside another of its own level
 * never has a label of its own in the patch. Return the node of a patch that it stands for, if any.
 */
function chosenNode(patch, choice) {
  if (choice.rule !== undefined) return nodesOf(patch).find((node) => node.kind === RULE && node.symbol === choice.rule);
  return cutAt(patch, choice.level).find((node) => node.label === choice.label);
}

function choiceOf(node) {
  const isInner = node.kind === RULE && node.parent?.level === node.level;
  return isInner ? { level: node.level, rule: node.symbol } : { level: node.level, label: node.label };
}

function choiceName(choice) {
  if (choice.rule !== undefined) return `Rule ${choice.rule} of level ${choice.level}`;
  return choice.level ? `Label ${choice.label} at level ${choice.level}` : `Fragment ${choice.label}`;
}

/** Give a patch its decoded `pixels` and its `map` of regions, once. */
const unpack = remembered(async (patch) => {
  [patch.pixels, patch.map] = await Promise.all([decodePicture(pictureOf(patch)), inflate(patch.regions, rows.width * rows.height)]);
  nodesOf(patch);
});

function areaOf(patch, node) {
  let pixels = 0;
  for (const region of node ? regionsUnder(node) : []) pixels += patch.areas[region];
  return pixels / (rows.width * rows.height);
}

const paintRegions = (patch, colourOf) => paintValues(patch.map, [rows.height, rows.width], colourOf);

function regionOutline(patch, node) {
  const regions = regionsUnder(node);
  return outlineOf([rows.height, rows.width], (i) => regions.has(patch.map[i]));
}

/** Size a canvas for a patch whose longer side takes `side` on the screen. Return a pen in the patch's pixels. */
function patchPen(canvas, side) {
  const scale = side / Math.max(rows.width, rows.height);
  [canvas.width, canvas.height] = [rows.width, rows.height].map((size) => Math.ceil(window.devicePixelRatio * scale * size));
  const context = canvas.getContext("2d");
  context.scale(canvas.width / rows.width, canvas.height / rows.height);
  context.imageSmoothingQuality = "high";
  return new Pen(context, scale);
}

const shownBox = () => [0, 0, rows.height, rows.width];

/** Draw the labels after a level in their colours, with a node's region outlined. */
function drawMap(canvas, patch, level, node, side = 240) {
  const colours = [rows.privateColour];
  for (const each of cutAt(patch, level)) {
    const colour = labelColour(each.label);
    for (const region of regionsUnder(each)) colours[region] = colour;
  }
  const pen = patchPen(canvas, side);
  pen.picture(paintRegions(patch, (region) => [...colours[region], 255]), shownBox(), { smooth: false });
  if (node) pen.stroke(regionOutline(patch, node), "#fff", 2);
  return canvas;
}

/** Draw a patch with a node's region outlined, and the rest faded. */
function drawRegion(canvas, patch, node, side = 240) {
  const [pen, regions] = [patchPen(canvas, side), node ? regionsUnder(node) : undefined];
  pen.picture(patch.pixels, shownBox(), { smooth: rows.isLossy });
  if (!node) return canvas;
  pen.picture(paintRegions(patch, (region) => (regions.has(region) ? [0, 0, 0, 0] : OUTSIDE)), shownBox(), { smooth: false });
  pen.stroke(regionOutline(patch, node), MARK, side > 100 ? 2 : 1);
  return canvas;
}

function regionThumbnail(patch, node) {
  const draw = async (canvas) => {
    await unpack(patch);
    drawRegion(canvas, patch, node, 64);
  };
  return lazily(element("canvas", { class: "patch", width: 1, height: 1 }), draw);
}
