// Motifs: the gallery, the rules, and the chosen one outlined in its images.

const REACH = 2; // A click so many pixels outside a motif's box can still choose it.

/** The pixels [row, column] of a motif or a rule: the opaque part of its picture. */
const supportOf = remembered(async ({ width, height, picture }) => {
  const context = element("canvas", { width, height }).getContext("2d");
  context.drawImage(await decodePicture(picture), 0, 0);
  const pixels = context.getImageData(0, 0, width, height).data;
  return Array.from({ length: height * width }, (_, i) => [Math.floor(i / width), i % width]).filter((_, i) => pixels[4 * i + 3] > 127);
});

/** The outline runs a pixel outside the support, so as not to hide it. */
const symbolOutline = remembered(async (symbol) => {
  const [height, width] = [symbol.height + 2, symbol.width + 2];
  const grown = new Uint8Array(height * width);
  for (const [row, column] of await supportOf(symbol)) {
    for (const start of [0, 1, 2].map((down) => (row + down) * width + column)) grown.fill(1, start, start + 3);
  }
  const path = new Path2D();
  path.addPath(outlineOf([height, width], (i) => grown[i]), { e: -1, f: -1 });
  return path;
});

function dots(points) {
  const path = new Path2D();
  for (const [row, column] of points) path.rect(column, row, 0.1, 0.1);
  return path;
}

function motifsView(result, view) {
  const { motifs, rules, areas, overlaps } = result;
  const images = listImages(result.images);
  const symbols = new Map([...motifs, ...rules].map((symbol) => [symbol.id, symbol]));
  const kindOf = (symbol) => (symbol.parts ? "rule" : "motif");
  const nameOf = (symbol) => `${symbol.parts ? "Rule" : "Motif"} ${symbol.id}`;
  const placeOf = (symbol, image) => ({ [kindOf(symbol)]: symbol.id, image: image?.id });
  const supports = new Map();
  const loadSupports = remembered(() => Promise.all(motifs.map(async (motif) => supports.set(motif, await supportOf(motif)))));
  const boxOf = (symbol, corner) => [...corner, symbol.height, symbol.width];

  /** The images that have a symbol, each with its corners there, the fullest first. Areas may overlap. */
  const usesOf = remembered((symbol) => {
    const byImage = new Map();
    for (const { image, places } of areas.filter((area) => area.places[symbol.id])) {
      if (!byImage.has(image)) byImage.set(image, new Map());
      for (const corner of places[symbol.id]) byImage.get(image).set(String(corner), corner);
    }
    const uses = [...byImage].map(([id, corners]) => ({ image: result.images[id], corners: [...corners.values()] }));
    return uses.sort((a, b) => b.corners.length - a.corners.length);
  });

  const isWhollyMarked = (image) => areas.some((area) => area.image === image.id && String(area.box) === String(wholeBox(image)));

  /** The occurrence with the most others near it, which makes the best close-up. */
  function focusOf(symbol, corners) {
    const some = corners.filter((_, i) => i % Math.ceil(corners.length / 200) === 0);
    const reach = 3 * Math.max(symbol.height, symbol.width);
    const company = ([top, left]) => some.filter((other) => Math.hypot(other[0] - top, other[1] - left) < reach).length;
    return boxOf(symbol, greatest(some, company));
  }

  /** Choose the occurrence whose support is nearest to a pixel. Of several that hold it, the one whose middle is nearest. */
  function chooseAt(image, row, column) {
    [row, column] = [row, column].map(Math.floor);
    const candidates = motifs.flatMap((motif) => {
      const corners = usesOf(motif).find((use) => use.image === image)?.corners ?? [];
      const reached = corners.filter(([top, left]) => holds([top - REACH, left - REACH, motif.height + 2 * REACH, motif.width + 2 * REACH], row, column));
      return reached.map(([top, left]) => {
        const away = ([y, x]) => Math.hypot(top + y - row, left + x - column);
        const gap = supports.get(motif).reduce((least, pixel) => Math.min(least, away(pixel)), Infinity);
        return { motif, top, left, closeness: -gap - away([motif.height >> 1, motif.width >> 1]) / 1000 };
      });
    });
    const best = greatest(candidates, ({ closeness }) => closeness);
    if (best) go(view, { ...placeOf(best.motif, image), top: best.top, left: best.left });
  }

  async function sceneOf(symbol, { image, corners }, near) {
    const outline = await symbolOutline(symbol);
    const side = Math.max(symbol.height, symbol.width);
    const overlay = (pen) => {
      if (pen.scale * side < 3) pen.stroke(dots(corners.map((corner) => middleOf(boxOf(symbol, corner)))), MARK, 2, 0);
      else if (pen.scale * side < 9) pen.boxes(corners.map((corner) => boxOf(symbol, corner)), MARK, 1, 3);
      else pen.outlines(outline, corners, MARK, { width: pen.scale * side < 40 ? 1.2 : 2, shadow: 0.8 });
    };
    const away = (corner) => Math.hypot(corner[0] - near[0], corner[1] - near[1]);
    const focus = near ? boxOf(symbol, greatest(corners, (corner) => -away(corner))) : focusOf(symbol, corners);
    const where = isWhollyMarked(image) ? "in this image" : "in the part of this image that this file holds";
    return {
      image,
      overlay,
      focus,
      closeUp: squareAround(middleOf(focus), Math.max(Math.min(14 * side, 400), 3 * side)),
      onclick: (row, column) => chooseAt(image, row, column),
      remark: `${nameOf(symbol)} is outlined ${counted(corners.length, "time")} ${where}. Click anything else to see its motif.`,
    };
  }

  const symbolPicture = (symbol) => element("img", { class: "cut-out", src: symbol.picture, alt: "" });
  const symbolTile = (symbol) => {
    const count = symbol.parts ? `used ${counted(symbol.count, "time")}` : counted(symbol.count, "occurrence");
    const open = () => go(view, placeOf(symbol, usesOf(symbol).find(({ image }) => image === shown.image)?.image));
    const button = tile(symbol, `${nameOf(symbol)}, ${count}`, open, symbolPicture(symbol), numberAndCount(symbol.id, symbol.count));
    button.classList.toggle("wide", symbol.width > 1.7 * symbol.height);
    return button;
  };

  const overlapScene = (pair, side) => ({
    image: result.images[pair.images[side]],
    focus: pair.boxes[side],
    overlay: (pen) => pen.boxes([pair.boxes[side]], CHOSEN, 2),
    remark: `The outlined part is also in ${result.images[pair.images[1 - side]].name}.`,
  });

  const overlapTile = (pair, side) => {
    const [overlap, image] = [overlaps.indexOf(pair), result.images[pair.images[side]]];
    const open = () => go(view, { overlap, side });
    return tile(`${overlap} ${side}`, image.name, open, thumbnail(() => overlapScene(pair, side)), imageLabel(image));
  };

  const shown = { image: undefined };
  const details = pane("details");
  const imageList = list("pictures few", "Images that have it");
  const viewer = new Viewer();
  const changed = whenChanged();
  const lists = {};

  function describe(symbol) {
    const related = (title, items) => items.length > 0 && [element("h4", {}, title), list("tiles", title, items.map(symbolTile), false)];
    const inRules = rules.filter((rule) => (symbol.parts ? rule.parts : rule.motifs).includes(symbol.id));
    const facts = symbol.parts
      ? `${counted(symbol.motifs.length, "motif")} that lie together, used ${counted(symbol.count, "time")} in the sample.`
      : `${counted(symbol.count, "occurrence")}. It saves ${counted(symbol.saving, "bit")} in the sample.`;
    const uses = usesOf(symbol);
    const useTile = (use) => {
      const label = `${use.image.name}, ${counted(use.corners.length, "time")}`;
      const picture = thumbnail(() => sceneOf(symbol, use));
      return tile(use.image, label, () => go(view, placeOf(symbol, use.image)), picture, imageLabel(use.image), small(`× ${whole(use.corners.length)}`));
    };
    const hadFocus = details.contains(document.activeElement);
    refill(
      details,
      element("div", { class: "subject" }, symbolPicture(symbol), element("div", {}, heading(nameOf(symbol), `${symbol.width} × ${symbol.height}`), note(facts))),
      uses.length > 0 && [element("h4", {}, `Images in this file that have it: ${whole(uses.length)}`), fillList(imageList, uses.map(useTile))],
      related("Its two parts", symbol.parts?.map((id) => symbols.get(id)) ?? []),
      related("Rules that it belongs to", inRules.sort((a, b) => b.count - a.count)),
      !symbol.parts && rules.length > 0 && !inRules.length && note("It belongs to no rule."),
    );
    if (hadFocus) details.querySelector("button")?.focus();
  }

  function build() {
    if (!motifs.length) return pane("gallery", heading("No motifs"), note(result.note ?? "None was asked for."));
    lists.motifs = list("tiles", "Motifs", motifs.map(symbolTile));
    lists.rules = list("tiles", "Rules", rules.map(symbolTile));
    lists.overlaps = list("pictures pairs", "Overlaps", overlaps.flatMap((pair) => [0, 1].map((side) => overlapTile(pair, side))));
    const gallery = pane(
      "gallery",
      heading("Motifs", firstOf(motifs.length, result.allMotifs)),
      note("Things that recur, each with its number and its count. Those that save the most bits come first."),
      lists.motifs,
      rules.length > 0 && [heading("Rules", firstOf(rules.length, result.allRules)), note("Motifs that often lie side by side."), lists.rules],
      overlaps.length > 0 && [heading("Images that overlap", firstOf(overlaps.length, result.allOverlaps)), lists.overlaps],
      result.allImages && note(`This file holds ${imagesRemark(images.length, result.allImages)}.`, result.tone),
    );
    return [gallery, details, viewer.node];
  }

  async function show(place, isCurrent) {
    if (!motifs.length) return;
    const pair = lookUp(overlaps, place.overlap, "overlap", (each) => overlaps.indexOf(each));
    const side = place.side === 1 ? 1 : 0;
    press(lists.overlaps, (item) => item === `${place.overlap} ${side}`, true);
    const image = lookUp(images, place.image, "image");
    const isIn = (symbol) => usesOf(symbol).find((use) => use.image === image);
    const symbol = lookUp(motifs, place.motif, "motif") ?? lookUp(rules, place.rule, "rule") ?? (image && motifs.find(isIn)) ?? motifs[0];
    for (const each of [lists.motifs, lists.rules]) press(each, (item) => !pair && item === symbol, true);
    if (pair) {
      changed(pair, () => refill(details, heading("Two images that overlap"), note("They show the same pixels where they are outlined.")));
      return viewer.show(overlapScene(pair, side), isCurrent);
    }
    changed(symbol, describe);
    const use = isIn(symbol) ?? usesOf(symbol)[0];
    shown.image = image && use?.image;
    press(imageList, (item) => item === use?.image, true);
    if (!use) {
      const remark = result.allImages ? `None of the images in this file has ${nameOf(symbol).toLowerCase()}.` : "This store holds motifs but no images.";
      return viewer.show({ remark }, isCurrent);
    }
    const [scene] = await Promise.all([sceneOf(symbol, use, pixelIn(place)), loadSupports()]);
    await viewer.show(scene, isCurrent);
  }

  /** The image with the most in it, every motif outlined in a colour of its own. */
  async function coverScene() {
    const area = greatest(areas, ({ places }) => Object.keys(places).length);
    const here = motifs.filter((motif) => area.places[motif.id]);
    const outlines = await Promise.all(here.map(symbolOutline));
    const overlay = (pen) => here.forEach((motif, i) => pen.outlines(outlines[i], area.places[motif.id], `rgb(${labelColour(motif.id)})`, { width: 1.2, shadow: 0 }));
    return { image: result.images[area.image], overlay };
  }

  function cover() {
    const first = motifs.slice(0, 8).map(symbolPicture);
    const area = greatest(areas, ({ places }) => Object.keys(places).length);
    const side = 12 * Math.max(32, ...motifs.slice(0, 8).map(({ width }) => width));
    const box = area && (Math.max(area.box[2], area.box[3]) > side ? squareAround(middleOf(area.box), side) : area.box);
    return {
      picture: area ? thumbnail(coverScene, box) : element("div", { class: "mosaic" }, first),
      strip: area && first,
      text: motifs.length ? `${counted(result.allMotifs, "thing")} that recur, and ${counted(result.allRules, "rule")} that join them.` : "Nothing recurs.",
    };
  }

  const entries = () => [
    ...[...symbols.values()].map((symbol) => ({ text: nameOf(symbol), number: symbol.id, place: placeOf(symbol) })),
    ...imageEntries(images.filter(({ id }) => areas.some((area) => area.image === id))),
  ];
  return Object.assign(view, { layout: motifs.length ? "three" : "document", build, show, cover, entries, totals: { motif: result.allMotifs } });
}

addResultViews("motifs", "Motifs", motifsView);
