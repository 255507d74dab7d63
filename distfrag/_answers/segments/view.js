// Segments: each one's share and typical crops, and the labels over their images.

function segmentsView(result, view) {
  const { segments } = result;
  const images = listImages(result.images);
  segments.forEach((segment, place) => Object.assign(segment, { place })); // Its id may be the user's own label.
  const colourOf = (place) => result.colours[place] ?? labelColour(place);
  const USUAL_OPACITY = 50;
  let current = {};

  /** A map in colours: all segments, or one with the rest clear. Values are the segments' places plus one. */
  const layersOf = remembered((map) => {
    const paint = (only) =>
      paintValues(map.values, map.shape, (value) => [...colourOf(value - 1), value && [undefined, value - 1].includes(only) ? 255 : 0]);
    const make = (only) => ({ paint: paint(only), outline: only !== undefined && outlineOf(map.shape, (i) => map.values[i] === only + 1) });
    const [all, last] = [make(), {}];
    return (only) => (only === undefined ? all : (last.only === only ? last : Object.assign(last, { only }, make(only))));
  });

  async function sceneOf(image, { segment, crop, opacity = USUAL_OPACITY } = {}) {
    const maps = await mapsOf(result, image);
    const overlay = (pen) => {
      pen.eachMap(maps, (map, box) => {
        const { paint, outline } = layersOf(map)(segment?.place);
        pen.picture(paint, box, { opacity: opacity / 100 });
        if (outline) pen.outlines(outline, [box], `rgb(${colourOf(segment.place)})`, { step: map.step });
      });
      if (crop) pen.boxes([crop.box], CHOSEN, 2.5, 14);
    };
    const onclick = (row, column) => {
      const clicked = segments[valueAt(maps, row, column) - 1];
      if (clicked) go(view, { ...current, segment: clicked === segment ? undefined : clicked.id, crop: undefined, image: image.id });
    };
    const closeUp = crop && squareAround(middleOf(crop.box), 384);
    return { image, overlay, onclick, focus: crop?.box, closeUp };
  }

  function segmentRow(segment) {
    const choose = (more) => () => go(view, { opacity: current.opacity, segment: segment.id, ...more });
    const text = `Segment ${segment.id}`;
    const cropTile = (crop, number) => {
      const label = `${text}: a crop of ${result.images[crop.image].name}, top ${crop.box[0]}, left ${crop.box[1]}`;
      return tile(crop, label, choose({ crop: number }), crop.picture ? element("img", { src: crop.picture, alt: "" }) : small("not drawn"));
    };
    const bar = shareBar(segment.share);
    bar.style.background = `rgb(${colourOf(segment.place)})`;
    const title = element("span", { class: "caption" }, element("b", {}, swatch(colourOf(segment.place)), text), percent(segment.share));
    const head = tile(segment, `${text}, ${percent(segment.share)} of all pixels`, () => choose({ image: current.image })(), title, bar);
    head.classList.add("head");
    return element("div", { class: "segment" }, head, segment.crops.map(cropTile));
  }

  const slider = opacitySlider((opacity) => go(view, { ...current, opacity }));
  const viewer = new Viewer(slider.node);
  const lists = {};

  function build() {
    const all = tile(undefined, "All segments", () => go(view, { ...current, segment: undefined, crop: undefined, image: lists.shown.id }), "All segments");
    all.classList.add("plain");
    lists.segments = list("segments", "Segments", [all, segments.map(segmentRow)]);
    const imageTile = (image) =>
      tile(image, image.name, () => go(view, { ...current, crop: undefined, image: image.id }), thumbnail(() => sceneOf(image)), imageLabel(image));
    lists.images = list("pictures", "Images", images.map(imageTile));
    const toldBy = result.toldBy ? `Kinds of region, told apart by ${result.toldBy}.` : "";
    const about = result.arePerImage
      ? "Each image was divided on its own, so one number in two images is not one kind of region."
      : `${result.areTaught ? "The kinds of region that were taught, under their own labels." : toldBy} Each has its share of all pixels, and typical crops.`;
    return [
      pane("gallery", heading("Segments", firstOf(segments.length, result.allSegments)), note(about), lists.segments),
      pane("details", heading(imagesRemark(images.length, result.allImages)), lists.images, note(result.tone)),
      viewer.node,
    ];
  }

  const shareIn = (image, segment) => result.areas[image.id][segment.place] / (image.height * image.width);

  async function show(place, isCurrent) {
    current = place;
    const segment = lookUp(segments, place.segment, "segment");
    const crop = segment && lookUp(segment.crops, place.crop, "crop", (each) => segment.crops.indexOf(each));
    const image = result.images[crop?.image] ?? lookUp(images, place.image, "image") ?? result.images[segment?.crops[0]?.image] ?? images[0];
    const opacity = (slider.input.value = opacityIn(place, USUAL_OPACITY));
    lists.shown = image;
    press(lists.segments, (item) => item === (crop ?? segment), true);
    press(lists.images, (item) => item === image, true);
    const scene = await sceneOf(image, { segment, crop, opacity });
    scene.remark = segment
      ? `Segment ${segment.id} covers ${percent(shareIn(image, segment))} of this image.${crop ? " The crop is in yellow." : ""}`
      : "Click a region to see its segment alone.";
    await viewer.show(scene, isCurrent);
  }

  const cover = () => ({
    picture: thumbnail(() => sceneOf(images[0])),
    strip: segments.slice(0, 8).map(({ place, crops: [crop] }) => crop?.picture && element("img", { src: crop.picture, alt: "", style: `border-bottom: 5px solid rgb(${colourOf(place)})` })),
    text: result.arePerImage ? "The regions of each image on its own." : `${counted(result.allSegments, "kind")} of region${result.areTaught ? " that were taught" : ""}, the same in every image.`,
  });
  const entries = () => [
    ...segments.map(({ id }) => ({ text: `Segment ${id}`, number: id, place: { segment: id } })),
    ...imageEntries(images),
  ];
  return Object.assign(view, { layout: "three", build, show, cover, entries, totals: result.areTaught ? {} : { segment: result.allSegments } });
}

addResultViews("segments", "Segments", segmentsView);
