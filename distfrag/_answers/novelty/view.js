// Novelty: the images from the most unusual on, with their heat maps.

function noveltyView(result, view) {
  const { ranked } = result;
  const images = listImages(result.images);
  const USUAL_OPACITY = 70;
  let current = {};

  /** Cool places stay clear, so that the image shows. */
  const heatColour = (value) => [...rampColour(value / result.steps), 255 * clamp((2 * value) / result.steps - 0.25, 0, 1)];
  const paintOf = remembered((map) => paintValues(map.values, map.shape, heatColour));

  async function sceneOf({ image: id, peak }, opacity = USUAL_OPACITY) {
    const image = result.images[id];
    const maps = await mapsOf(result, image);
    const side = Math.min(32, Math.min(image.height, image.width) / 3);
    const focus = squareAround(peak.map((at) => at + 0.5), side);
    const overlay = (pen) => {
      pen.eachMap(maps, (map, box) => pen.picture(paintOf(map), box, { smooth: true, opacity: opacity / 100 }));
      if (pen.scale * side < 60) pen.boxes([focus], CHOSEN, 1, 10);
    };
    return { image, overlay, focus, closeUp: squareAround(peak, 12 * side) };
  }

  const hottest = element("span");
  const slider = opacitySlider((opacity) => go(view, { ...current, opacity }), small("Heat 0 ", rampBar(), " ", hottest));
  const viewer = new Viewer(slider.node);
  let gallery;

  function rankedTile(entry, rank) {
    const image = result.images[entry.image];
    const pair = element("span", { class: "pair" }, thumbnail(() => ({ image })), thumbnail(() => sceneOf(entry, 90)));
    const caption = element("span", { class: "caption" }, element("b", {}, `#${rank + 1}`), `score ${brief(entry.score)}`);
    const open = () => go(view, { ...current, image: image.id });
    const bar = shareBar(entry.score / (ranked[0].score || 1));
    return tile(entry, `Rank ${rank + 1}, ${image.name}, score ${brief(entry.score)}`, open, pair, bar, caption, imageLabel(image));
  }

  function build() {
    gallery = list("pictures double", "Images by rank", ranked.map(rankedTile));
    const about = ranked.length ? "Each beside its heat map. An image's score is the heat of its most unusual place." : "No image has a score: all are nodata.";
    const title = heading("The most unusual images", imagesRemark(ranked.length, result.allImages));
    return [pane("gallery", title, note(about), gallery, note(result.tone)), viewer.node];
  }

  async function show(place, isCurrent) {
    current = place;
    const entry = lookUp(ranked, place.image, "image", (each) => each.image) ?? ranked[0];
    if (!entry) return viewer.show({}, isCurrent);
    press(gallery, (item) => item === entry, true);
    hottest.textContent = brief(entry.full);
    const scene = await sceneOf(entry, (slider.input.value = opacityIn(place, USUAL_OPACITY)));
    const rank = `Rank ${whole(ranked.indexOf(entry) + 1)} of ${whole(result.allImages)}`;
    scene.remark = `${rank}, score ${brief(entry.score)}. Its most unusual place is at top ${entry.peak[0]}, left ${entry.peak[1]}.`;
    await viewer.show(scene, isCurrent);
  }

  const cover = () => ({
    picture: element("div", { class: "mosaic" }, ranked.slice(0, 3).map((entry) => thumbnail(() => ({ image: result.images[entry.image] }))), ranked.slice(0, 3).map((entry) => thumbnail(() => sceneOf(entry)))),
    text: `The most unusual of ${counted(result.allImages, "image")}, and where.`,
  });
  const entries = () => [
    ...ranked.map(({ image }, rank) => ({ text: `Rank ${rank + 1}`, number: rank + 1, place: { image } })),
    ...imageEntries(images),
  ];
  return Object.assign(view, { layout: "two", build, show, cover, entries });
}

addResultViews("novelty", "Novelty", noveltyView);
