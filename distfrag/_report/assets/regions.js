// A patch's tree, the label over each of its pixels, and pictures of them.

const [LEAF, RULE, GROUP] = [0, 1, 2];
const VEIL = [20, 44, 110];
const VEIL_STRENGTH = 0.88;
const PAPER = [214, 226, 246];
const MARK = [255, 110, 20];

/** The same colour as `label_colours` gives in Python. */
function labelColour(label) {
  const mixed = Math.imul(label + 1, 0x9e3779b1) >>> 0;
  const [hue, light] = [(mixed / 2 ** 32) * 12, 0.42 + 0.1 * ((mixed >>> 12) & 3)];
  return [0, 8, 4].map((offset) => {
    const turn = (hue + offset) % 12;
    const wave = Math.max(-1, Math.min(turn - 3, 9 - turn, 1));
    return Math.round(255 * (light - 0.68 * Math.min(light, 1 - light) * wave));
  });
}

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

async function decodePicture(uri) {
  const picture = new Image();
  await new Promise((resolve, reject) => Object.assign(picture, { onload: resolve, onerror: reject, src: uri }));
  return picture;
}

async function inflateMap(text) {
  const packed = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const Type = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[buffer.byteLength / (data.width * data.height)];
  return new Type(buffer);
}

/** Give a patch its `picture` and its `map` of regions, once. */
function unpack(patch) {
  patch.unpacked ??= (async () => {
    [patch.picture, patch.map] = await Promise.all([
      decodePicture(patch.original ?? patch.decoded),
      inflateMap(patch.regions),
    ]);
    nodesOf(patch);
  })();
  return patch.unpacked;
}

function areaOf(patch, node) {
  let pixels = 0;
  for (const region of node ? regionsUnder(node) : []) pixels += patch.areas[region];
  return pixels / (data.width * data.height);
}

const sheet = element("canvas", { width: data.width, height: data.height });

/** Return the shared scratch canvas, with each region in its [red, green, blue, opacity]. */
function paintSheet(patch, colourOf) {
  const palette = new Uint8ClampedArray(4 * (patch.leaves.length + 1));
  for (let region = 0; region <= patch.leaves.length; region++) palette.set(colourOf(region), 4 * region);
  const image = new ImageData(data.width, data.height);
  const [pixels, colours] = [new Uint32Array(image.data.buffer), new Uint32Array(palette.buffer)];
  for (let i = 0; i < pixels.length; i++) pixels[i] = colours[patch.map[i]];
  sheet.getContext("2d").putImageData(image, 0, 0);
  return sheet;
}

function contextOf(canvas, side = Infinity) {
  const scale = Math.min(1, side / Math.max(data.width, data.height));
  [canvas.width, canvas.height] = [data.width, data.height].map((size) => Math.ceil(scale * size));
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  return context;
}

function drawMap(canvas, patch, level) {
  const colours = [data.privateColour];
  for (const node of cutAt(patch, level)) {
    const colour = labelColour(node.label);
    for (const region of regionsUnder(node)) colours[region] = colour;
  }
  contextOf(canvas).drawImage(paintSheet(patch, (region) => [...colours[region], 255]), 0, 0);
}

/** Draw a patch with everything outside a node's region veiled. */
function drawRegion(canvas, patch, node, side = Infinity) {
  const [context, regions] = [contextOf(canvas, side), node ? regionsUnder(node) : new Set()];
  const veil = paintSheet(patch, (region) => [...VEIL, regions.has(region) ? 0 : 255 * VEIL_STRENGTH]);
  for (const layer of [patch.picture, veil]) context.drawImage(layer, 0, 0, canvas.width, canvas.height);
  return canvas;
}

const regionThumbnail = (patch, node) => drawRegion(element("canvas"), patch, node, 128);
