// Images, maps and outlines: their names, their unpacking, and drawing a scene of them on a canvas.
//
// A box is [top, left, height, width] in an image's pixels. A scene has an `image`, and may have `pieces`
// (pictures with boxes, drawn under any `overlay`), a function `overlay(pen)` and a box to `focus` on.

const MARK = "#ff7a1a";
const CHOSEN = "#ffe94d";
const PAPER = "#8a93a5";
const SHADOW = "rgba(0, 0, 0, 0.8)";

const wholeBox = (image) => [0, 0, image.height, image.width];
const middleOf = ([top, left, height, width]) => [top + height / 2, left + width / 2];
const rectangle = ([top, left, height, width]) => [left, top, width, height];
const holds = ([top, left, height, width], row, column) =>
  row >= top && row < top + height && column >= left && column < left + width;
const squareAround = ([row, column], side) => [row - side / 2, column - side / 2, side, side];

/** Return a function that drops from a name the long start that all these share. Numbers are not cut in two. */
function ownPart(names) {
  let shared = names[0] ?? "";
  for (const name of names) while (!name.startsWith(shared)) shared = shared.slice(0, -1);
  const cut = shared.replace(/[^\W_]*$/, "").length;
  return cut > 12 && names.some((name) => name !== names[0]) ? (name) => `…${name.slice(cut)}` : (name) => name;
}

const withPage = (name, page) => (page === null || page === undefined ? name : `${name}, page ${page}`);

/** Return a view's images as a list, each with its `id`, its `name`, and a `short` one that tells it from the rest. */
function listImages(byNumber) {
  const images = Object.entries(byNumber).map(([id, image]) => Object.assign(image, { id: +id }));
  const own = ownPart(images.map((image) => image.file));
  return images.map((image) => Object.assign(image, { name: withPage(image.file, image.page), short: withPage(own(image.file), image.page) }));
}

const imageLabel = (image) => nameLabel(image.short);

const decodePicture = remembered(
  (uri) =>
    new Promise((resolve, reject) => {
      const picture = new Image();
      Object.assign(picture, { onload: () => resolve(picture), onerror: reject, src: uri });
    }),
);

async function inflate(text, count) {
  const buffer = await (await inflated(text)).arrayBuffer();
  return new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[buffer.byteLength / count](buffer);
}

/** Give a map its `values`, row after row. */
const unpackMap = remembered(async (map) =>
  Object.assign(map, { values: await inflate(map.cells, map.shape[0] * map.shape[1]) }),
);

const mapsOf = (result, image) => Promise.all(result.maps.filter((map) => map.image === image.id).map(unpackMap));

/** Return the value at a pixel in the finest of some maps, which come coarsest first. */
function valueAt(maps, row, column) {
  const map = maps.findLast(({ box }) => holds(box, row, column));
  const cell = (at, axis) => Math.floor((at - map.box[axis]) / map.step);
  return map && map.values[cell(row, 0) * map.shape[1] + cell(column, 1)];
}

/** Return a canvas with a pixel for each value, in its [red, green, blue, opacity]. */
function paintValues(values, [height, width], colourOf) {
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const colours = [];
  for (let i = 0; i < pixels.length; i++) {
    pixels[i] = colours[values[i]] ??= new Uint32Array(Uint8ClampedArray.from(colourOf(values[i])).buffer)[0];
  }
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** Return the edges between the cells that are inside and the others, in units of cells. */
function outlineOf([height, width], isInside) {
  const path = new Path2D();
  const at = (row, column) => row >= 0 && column >= 0 && row < height && column < width && isInside(row * width + column);
  const trace = (lines, length, isEdge, add) => {
    for (let line = 0; line <= lines; line++) {
      for (let i = 0, start = -1; i <= length; i++) {
        if (i < length && isEdge(line, i)) start = start < 0 ? i : start;
        else if (start >= 0) (add(line, start, i), (start = -1));
      }
    }
  };
  trace(height, width, (y, x) => at(y - 1, x) !== at(y, x), (y, from, to) => (path.moveTo(from, y), path.lineTo(to, y)));
  trace(width, height, (x, y) => at(y, x - 1) !== at(y, x), (x, from, to) => (path.moveTo(x, from), path.lineTo(x, to)));
  return path;
}

/** Draws in an image's pixels. Widths of lines are in the screen's, of which an image's pixel takes `scale`. */
class Pen {
  constructor(context, scale) {
    Object.assign(this, { context, scale });
  }

  picture(picture, box, { smooth, opacity = 1 } = {}) {
    this.context.imageSmoothingEnabled = smooth ?? (this.scale * box[3]) / picture.width < 3;
    this.context.globalAlpha = opacity;
    this.context.drawImage(picture, ...rectangle(box));
    this.context.globalAlpha = 1;
  }

  /** Call `draw(map, box)` for each map, with the box that its cells fill, clipped to where no finer one follows. */
  eachMap(maps, draw) {
    maps.forEach((map, i) => {
      this.context.save();
      for (const hole of [undefined, ...maps.slice(i + 1)]) {
        const path = new Path2D();
        for (const each of hole ? [map, hole] : [map]) path.rect(...rectangle(each.box));
        this.context.clip(path, "evenodd");
      }
      draw(map, [map.box[0], map.box[1], map.shape[0] * map.step, map.shape[1] * map.step]);
      this.context.restore();
    });
  }

  /** A bright line on a dark one, which shows on any picture. */
  stroke(path, colour, width = 1.5, shadow = 1.5) {
    this.context.lineCap = "square";
    for (const [style, more] of [[SHADOW, shadow], [colour, 0]]) {
      Object.assign(this.context, { strokeStyle: style, lineWidth: (width + more) / this.scale });
      this.context.stroke(path);
    }
  }

  /** Stroke an outline in cells of `step` pixels, at each of some corners [top, left]. */
  outlines(outline, corners, colour, { step = 1, width, shadow } = {}) {
    const path = new Path2D();
    for (const [top, left] of corners) path.addPath(outline, { a: step, d: step, e: left, f: top });
    this.stroke(path, colour, width, shadow);
  }

  /** Boxes that would be too small to see are drawn larger. */
  boxes(boxes, colour, width, least = 9) {
    const path = new Path2D();
    for (const [top, left, down, across] of boxes) {
      const margin = Math.max(0, least / this.scale - Math.max(down, across)) / 2;
      path.rect(left - margin, top - margin, across + 2 * margin, down + 2 * margin);
    }
    this.stroke(path, colour, width);
  }
}

/** Give a scene its `layers`: its image's pictures and its pieces, decoded, each with its box. */
async function unpackScene(scene) {
  const decoded = async ({ box, picture }) => ({ box, picture: await decodePicture(picture) });
  return Object.assign(scene, { layers: await Promise.all([...scene.image.frames, ...(scene.pieces ?? [])].map(decoded)) });
}

/** Return the camera that shows all of a box. */
const cameraOn = (box, { width, height }) => ({ middle: middleOf(box), scale: Math.min(width / box[3], height / box[2]) });

/** Fill a canvas of some size on the screen with an unpacked scene. */
function drawScene(canvas, scene, camera, { width, height }) {
  const ratio = window.devicePixelRatio;
  Object.assign(canvas, { width: Math.round(ratio * width), height: Math.round(ratio * height) });
  const context = canvas.getContext("2d");
  const [[row, column], scale] = [camera.middle, camera.scale];
  context.imageSmoothingQuality = "high";
  context.scale(ratio, ratio);
  context.transform(scale, 0, 0, scale, width / 2 - scale * column, height / 2 - scale * row);
  context.fillStyle = PAPER;
  context.fillRect(...rectangle(wholeBox(scene.image)));
  const pen = new Pen(context, scale);
  for (const { box, picture } of scene.layers) pen.picture(picture, box);
  scene.overlay?.(pen);
  return pen;
}

/** A small picture of part of a scene, by default all of it. `makeScene` is called when it comes into view. */
function thumbnail(makeScene, box) {
  return lazily(element("canvas", { class: "thumbnail", width: 1, height: 1 }), async (canvas) => {
    const scene = await unpackScene(await makeScene());
    const size = { width: canvas.clientWidth || 64, height: canvas.clientHeight || 64 };
    drawScene(canvas, scene, cameraOn(box ?? wholeBox(scene.image), size), size);
  });
}

/** The colour at a share of the way along the ramp of errors and of heat. */
function rampColour(share) {
  const at = clamp(share, 0, 1) * (data.ramp.length - 1);
  const [low, high] = [data.ramp[Math.floor(at)], data.ramp[Math.ceil(at)]];
  return low.map((value, i) => value + (at % 1) * (high[i] - value));
}

const rampBar = () =>
  element("i", { class: "ramp", style: `background: linear-gradient(to right, ${data.ramp.map((each) => `rgb(${each})`)})` });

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
