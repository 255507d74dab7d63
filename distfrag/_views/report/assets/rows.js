// What the views of patches and vectors share: their names, their cards, and each in its source image.

const rows = data.rows ?? { images: {}, patches: [] };
const rowImages = listImages(rows.images);
const sampled = new Map(rows.patches.map((patch) => [patch.id, patch]));
const [ROW, ROWS] = rows.nouns ?? [];
const listedRows = []; // Every row that a view lists, beside the sample.
const rowViews = {};

/** Add `make(view)`, which other views of rows can link to by its name. */
const addRowsView = (name, title, make) => views.push((rowViews[name] = make({ name, title, totals: { [ROW]: rows.allPatches } })));
const sampleViewOf = () => rowViews.fragments ?? rowViews.sample;

const rowName = (row) => `${capitalised(ROW)} ${row.id}`;
const patchBox = (patch) => [patch.top, patch.left, rows.patchHeight, rows.patchWidth];
const pictureOf = (row) => sampled.get(row.id)?.original ?? row.picture ?? row.decoded;

/** A vector's id, if it is more than its number, without what all the ids start with. */
const shortId = remembered(() => ownPart([...listedRows, ...rows.patches].flatMap((row) => row.name ?? [])));

function titleOf(row) {
  if (row.image !== undefined) return rows.images[row.image].short;
  return row.name === undefined || row.name === String(row.id) ? rowName(row) : shortId()(row.name);
}

function positionOf(row) {
  if (row.top !== undefined) return `top ${row.top}, left ${row.left}`;
  return row.file === undefined ? "" : `${row.file}, row ${row.row}`;
}

const describeRow = (row) => [rowName(row), rows.images[row.image]?.name ?? row.name, positionOf(row)].filter(Boolean).join(", ");

function rowPicture(row) {
  const image = rows.images[row.image];
  if (row.picture) return element("img", { class: "patch", src: row.picture, alt: "" });
  if (!image?.frames.length) return undefined;
  return thumbnail(() => ({ image }), row.top === undefined ? undefined : patchBox(row));
}

/** A patch or a vector with its file and position. */
function rowCard(row, onclick, ...remarks) {
  const lines = [positionOf(row), ...remarks].filter(Boolean).map((line) => small(line.replace(/(?<=top|left) /g, "\u00a0")));
  const card = tile(row, describeRow(row), onclick, rowPicture(row), element("span", {}, nameLabel(titleOf(row)), lines));
  card.classList.add("row");
  return card;
}

function rowsCover(items, count = 12) {
  const pictures = items.slice(0, count).map(rowPicture).filter(Boolean);
  if (pictures.length) return element("div", { class: "mosaic four" }, pictures);
  return element("div", { class: "lines" }, items.slice(0, 9).map((row) => element("span", {}, titleOf(row))));
}

/** The chosen patch in yellow in its image, and the `others` that lie there in orange. */
function patchScene(patch, others, othersAre, onchoose) {
  const image = rows.images[patch.image];
  const remark = [`${rowName(patch)}${patch.top === undefined ? "" : `, ${positionOf(patch)}`}`];
  if (patch.cluster !== undefined) remark.push(", in ", linkTo(rowViews.clusters, { cluster: patch.cluster, patch: patch.id }, `cluster ${patch.cluster}`), ` at distance ${brief(patch.distance)}`);
  remark.push(". ");
  if (sampled.get(patch.id)?.tree && rowViews.fragments.node?.hidden !== false) remark.push(linkTo(rowViews.fragments, { patch: patch.id }, "See its fragments"), ". ");
  if (!image) {
    const picture = pictureOf(patch);
    const frames = [{ box: [0, 0, rows.patchHeight, rows.patchWidth], picture }];
    return { image: picture && { name: rowName(patch), file: "", height: rows.patchHeight, width: rows.patchWidth, frames }, remark };
  }
  if (patch.top === undefined) return { image, remark };
  const near = [...new Map(others.map((other) => [other.id, other])).values()].filter((other) => other.image === patch.image && other.id !== patch.id);
  const pieces = [...(image.frames.length ? [] : near), patch].filter(pictureOf).map((each) => ({ box: patchBox(each), picture: pictureOf(each) }));
  if (image.height === rows.patchHeight && image.width === rows.patchWidth) {
    return { image: { ...image, frames: [...image.frames, ...pieces] }, remark };
  }
  if (near.length) remark.push(`It is in yellow. This file holds ${whole(near.length)} more ${othersAre} here, in orange. `);
  const isSharp = image.frames.some(({ box }, i) => i > 0 && holds(box, ...middleOf(patchBox(patch))));
  const overlay = (pen) => {
    pen.boxes(near.map(patchBox), MARK, 1.5);
    pen.boxes([patchBox(patch)], CHOSEN, 2.5, 16);
  };
  const onclick = (row, column) => {
    const away = (each) => Math.hypot(...middleOf(patchBox(each)).map((at, i) => at - [row, column][i]));
    onchoose?.(greatest([patch, ...near], (each) => -away(each)));
  };
  // A thumbnail has 96 pixels a side and an image's picture some 2,048, so either may be the finer.
  const [ownScale, imageScale] = [96 / Math.max(rows.patchHeight, rows.patchWidth), Math.min(1, 2048 / Math.max(image.height, image.width))];
  const isCoarse = !sampled.get(patch.id)?.original && image.frames.length > 0 && ownScale < imageScale;
  const closeUp = squareAround(middleOf(patchBox(patch)), Math.max(160, 3 * Math.max(rows.patchHeight, rows.patchWidth)));
  return { image, pieces: isSharp || isCoarse ? [] : pieces, overlay, onclick, focus: patchBox(patch), closeUp, remark };
}

/** The pane that shows a row: in its image or, for a vector without one, among the others on a plane. */
function rowViewer(othersAre) {
  if (rows.areVectors && !rowImages.length) return new PlaneViewer();
  const viewer = new Viewer();
  const showRow = (row, others, onchoose, isCurrent) =>
    viewer.show(row ? patchScene(row, others, othersAre, onchoose) : { remark: `No ${ROW} of it is in this file.` }, isCurrent);
  return Object.assign(viewer, { showRow });
}

const rowEntries = (items, placeOf) =>
  [...new Map(items.map((row) => [row.id, row])).values()].map((row) => ({ text: describeRow(row), number: row.id, file: rows.images[row.image]?.file ?? row.name, place: placeOf(row) }));
