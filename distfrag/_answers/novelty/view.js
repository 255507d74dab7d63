// Novelty: every image from the most unusual on, the cut that parts the suspects from the rest, and heat maps.

const USUAL_OPACITY = 70;
const SHARE_WITHOUT_THRESHOLD = 0.05; // The cut starts with so many of the images above it.

function noveltyView(result, view) {
  const { threshold } = result;
  const normal = result.isOwnNorm ? [] : [...result.normal].reverse();
  const shown = { place: {}, cut: undefined, suspects: [] };
  const move = (change) => go(view, { ...shown.place, ...change });
  listImages(result.images);

  const ranking = remembered(async () => {
    const ranked = await unpackTable(result.ranked);
    const own = ownPart(ranked.map((entry) => entry.file));
    ranked.forEach((entry, i) => Object.assign(entry, { rank: i + 1, name: withPage(entry.file, entry.page) }));
    return { ranked, scores: ranked.map((entry) => entry.score), shortName: (entry) => withPage(own(entry.file), entry.page) };
  });

  /** Cool places stay clear, so that the image shows. */
  const heatColour = (value) => [...rampColour(value / result.steps), 255 * clamp((2.5 * value) / result.steps - 0.75, 0, 1)];
  const paintOf = remembered((map) => paintValues(map.values, map.shape, heatColour));

  async function sceneOf({ image: id, top, left }, opacity = USUAL_OPACITY) {
    const image = result.images[id];
    const maps = await mapsOf(result, image);
    const side = Math.min(32, Math.min(image.height, image.width) / 3);
    const focus = squareAround([top + 0.5, left + 0.5], side);
    const overlay = (pen) => {
      pen.eachMap(maps, (map, box) => pen.picture(paintOf(map), box, { smooth: true, opacity: opacity / 100 }));
      if (pen.scale * side < 60) pen.boxes([focus], CHOSEN, 1, 10);
    };
    return { image, overlay, focus, closeUp: squareAround([top, left], 12 * side) };
  }

  const slider = opacitySlider((opacity) => move({ opacity }), small(`In every map: ${brief(result.scale[0])} `, rampBar(), ` ${brief(result.scale[1])}`));
  const viewer = new Viewer(slider.node);
  const [spread, gallery] = [pane("spread"), list("pictures double", "Images by rank")];
  const verdict = element("p", { class: "verdict", "aria-live": "polite" });
  const reset = plainButton("Reset", "Put the cut back", () => move({ cut: undefined }));
  const save = plainButton("Save suspects", "Save the suspects as CSV", () => {
    saveTable("suspects.csv", ["file", "page", "score", "top", "left"], shown.suspects.map((entry) => ({ ...entry, page: entry.page ?? 0 })));
  });
  const toCut = plainButton("To the cut", "Show the suspect that is nearest to the cut", () => move({ image: shown.suspects.at(-1)?.image }));
  const title = element("div", { class: "bar sticky" });

  const controls = remembered(async () => {
    const { ranked, scores, shortName } = await ranking();
    const rankedTile = (entry) => {
      const image = result.images[entry.image];
      const pair = image && element("span", { class: "pair" }, thumbnail(() => ({ image })), thumbnail(() => sceneOf(entry, 90)));
      const caption = element("span", { class: "caption" }, element("b", {}, `#${whole(entry.rank)}`), element("em", {}, "suspect"), `score ${brief(entry.score)}`);
      const label = `Rank ${entry.rank}, ${entry.name}, score ${brief(entry.score)}`;
      return tile(entry, label, () => move({ image: entry.image }), pair, caption, nameLabel(shortName(entry)));
    };
    const pager = new Pager(gallery, rankedTile, ({ image }) => move({ image }));
    const cut = new Cut(result.scores ? [...result.scores].reverse() : scores, normal, threshold, (value) => move({ cut: value }));
    refill(spread, verdict, cut.node, element("div", { class: "bar wrapping" }, cut.field, reset, toCut, save));
    refill(title, heading("By rank", ranked.length < result.allImages ? firstOf(ranked.length, result.allImages) : counted(ranked.length, "image")), pager.node);
    return { pager, cut };
  });

  function build() {
    if (!result.ranked.length) return pane("gallery", heading("Novelty"), note("No image has a score: all are nodata."));
    const nPictured = Object.keys(result.images).length;
    const pictured = nPictured < result.ranked.length && `${whole(nPictured)} have a picture: the first, those near the threshold, and some of the rest.`;
    const unscored = !result.scores && result.ranked.length < result.allImages && `${counted(result.allImages - result.ranked.length, "image is", "images are")} all nodata, without a score.`;
    return [spread, pane("gallery", title, note("Each beside its heat map.", pictured, unscored), gallery, note(result.tone)), viewer.node];
  }

  function showVerdict(isAllListed, isMoved) {
    const { cut, suspects } = shown;
    const count = `${isAllListed ? "" : "At least "}${whole(suspects.length)} of ${counted(result.allImages, "image")}`;
    const alarms = normal.length > 0 && `So do ${percent(countAbove(normal, cut) / normal.length)} of the held-out normal ones.`;
    const rate = result.isOwnNorm ? "; these images are their own norm" : `, set for ${percent(result.falseAlarms)} false alarms`;
    const stored = threshold === null ? "The store has no threshold, so this cut is only a start." : `${isMoved ? `The stored threshold is ${brief(threshold)}` : "The cut is the stored threshold"}${rate}.`;
    const partial = !isAllListed && "This file lists no more; distfrag export scores writes all.";
    refill(verdict, element("b", {}, `${count} ${suspects.length === 1 ? "scores" : "score"} above the cut. `), small([alarms, stored, partial].filter(Boolean).join(" ")));
    reset.hidden = !isMoved;
    toCut.hidden = save.hidden = !suspects.length;
    save.hidden ||= !isAllListed;
  }

  async function show(place, isCurrent) {
    if (!result.ranked.length) return;
    const [{ ranked, scores }, { pager, cut }] = [await ranking(), await controls()];
    if (!isCurrent()) return;
    const isMoved = typeof place.cut === "number";
    shown.place = place;
    shown.cut = isMoved ? place.cut : (threshold ?? scores[Math.floor(SHARE_WITHOUT_THRESHOLD * scores.length)]);
    shown.suspects = ranked.slice(0, countAbove(scores, shown.cut));
    cut.show(shown.cut);
    showVerdict(!result.scores || shown.suspects.length < ranked.length, isMoved);

    const entry = lookUp(ranked, place.image, "image", (each) => each.image) ?? ranked[0];
    pager.show(ranked, entry);
    for (const button of buttonsOf(gallery)) button.classList.toggle("suspect", button.item.score > shown.cut);
    const facts = `Rank ${whole(entry.rank)} of ${whole(result.allImages)}, score ${brief(entry.score)}, ${entry.score > shown.cut ? "above" : "not above"} the cut.`;
    const remark = `${facts} Its most unusual place is at top ${entry.top}, left ${entry.left}.`;
    slider.input.value = opacityIn(place, USUAL_OPACITY);
    const scene = result.images[entry.image] && (await sceneOf(entry, +slider.input.value));
    await viewer.show(scene ? { ...scene, remark } : { remark: `${entry.name}. ${remark} This file holds no picture of it.` }, isCurrent);
  }

  function cover() {
    const first = Array.from({ length: Math.min(3, result.ranked.length) }, (_, rank) => async () => (await ranking()).ranked[rank]);
    const plain = first.map((entry) => thumbnail(async () => ({ image: result.images[(await entry()).image] })));
    const verdicts = threshold === null ? "The most unusual" : counted(result.nSuspects, "suspect");
    return {
      picture: element("div", { class: "mosaic", style: `grid-template-columns: repeat(${first.length}, minmax(0, 1fr))` }, plain, first.map((entry) => thumbnail(async () => sceneOf(await entry())))),
      text: `${verdicts} among ${counted(result.allImages, "image")}, and where ${threshold === null ? "they differ" : "each differs"} from the norm.`,
    };
  }

  async function entries() {
    const verdictOf = (score) => (threshold === null ? "" : score > threshold ? ", a suspect" : ", not a suspect");
    const entryOf = ({ rank, name, file, image, score }) => ({ text: `Rank ${rank}: ${name}, score ${brief(score)}${verdictOf(score)}`, number: rank, file, place: { image } });
    return (await ranking()).ranked.map(entryOf);
  }

  return Object.assign(view, { layout: result.ranked.length ? "headed" : "document", build, show, cover, entries });
}

addResultViews("novelty", "Novelty", noveltyView);
