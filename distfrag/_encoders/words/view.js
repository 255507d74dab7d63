// Words: the vocabulary, windows that have each word, and where those lie.

const WORD_EXAMPLES = 24;

function wordsView(result, view) {
  const { words, size } = result;
  const images = listImages(result.images);
  const viewer = new Viewer();
  const details = pane("details");
  const [examples, imageList] = [list("tiles", "Examples"), list("pictures", "Images")];
  const gallery = list("tiles", "Words");
  const changed = whenChanged();

  /** The maps, and in each of them how many pixels have each word. Values are words plus one. */
  const census = remembered(async () => {
    const maps = await Promise.all(result.maps.map(unpackMap));
    for (const map of maps) {
      map.counts = new Uint32Array(result.allWords + 1);
      for (const value of map.values) map.counts[value]++;
    }
    const countOf = (id) => maps.reduce((sum, map) => sum + map.counts[id + 1], 0);
    const total = maps.reduce((sum, map) => sum + map.values.length - map.counts[0], 0);
    for (const word of words) word.share = (word.count = countOf(word.id)) / (total || 1);
    return maps;
  });

  const windowAt = (row, column) => [row - (size >> 1), column - (size >> 1), size, size];

  /** Some windows that have a word, evenly spaced among all that do. */
  function examplesOf(word, maps) {
    const [found, gap] = [[], Math.max(1, word.count / WORD_EXAMPLES)];
    let seen = 0;
    for (const { values, box, shape, image } of maps) {
      for (let i = values.indexOf(word.id + 1); i >= 0; i = values.indexOf(word.id + 1, i + 1)) {
        if (++seen < (found.length + 0.5) * gap) continue;
        found.push({ image: result.images[image], top: box[0] + Math.floor(i / shape[1]), left: box[1] + (i % shape[1]) });
      }
    }
    return found;
  }

  async function sceneOf(word, image, example) {
    const maps = await mapsOf(result, image);
    const paints = maps.map((map) => paintValues(map.values, map.shape, (value) => [255, 122, 26, value === word.id + 1 ? 255 : 0]));
    const focus = example && windowAt(example.top, example.left);
    const isPart = String(maps[0].box) !== String(wholeBox(image));
    const overlay = (pen) => {
      maps.forEach((map, i) => pen.picture(paints[i], map.box, { smooth: false }));
      if (isPart) pen.boxes(maps.map((map) => map.box), "#fff", 1);
      if (focus) pen.boxes([focus], CHOSEN, 2, 14);
    };
    const onclick = (row, column) => {
      const clicked = valueAt(maps, row, column) - 1;
      if (words[clicked]) go(view, { word: clicked, image: image.id, top: Math.floor(row), left: Math.floor(column) });
    };
    const fullest = greatest(maps, (map) => map.counts[word.id + 1]);
    const marked = `Orange pixels have word ${word.id}${isPart ? ", as far as the white frames go" : ""}.`;
    const closeUp = focus ? squareAround(middleOf(focus), 160) : fullest.box;
    const remark = `${marked} Click any pixel to see its word.`;
    return { image, overlay, onclick, closeUp, remark, focus: focus ?? squareAround(middleOf(fullest.box), 24) };
  }

  const wordPicture = (word) => element("img", { class: "blocky", src: word.picture, alt: "" });

  function describe(word, maps) {
    const exampleTile = (example) => {
      const { image, top, left } = example;
      const box = windowAt(top, left);
      const picture = thumbnail(() => ({ image, overlay: (pen) => pen.boxes([box], MARK, 1) }), squareAround(middleOf(box), 3 * size));
      return tile(example, `${image.name}, top ${top}, left ${left}`, () => go(view, { word: word.id, image: image.id, top, left }), picture);
    };
    const countIn = (image) => maps.reduce((sum, map) => sum + (map.image === image.id ? map.counts[word.id + 1] : 0), 0);
    const holders = images.map((image) => ({ image, count: countIn(image) })).filter(({ count }) => count);
    const imageTile = ({ image, count }) =>
      tile(image, `${image.name}, ${counted(count, "pixel")}`, () => go(view, { word: word.id, image: image.id }), thumbnail(() => sceneOf(word, image)), imageLabel(image));
    word.holders = holders.sort((a, b) => b.count - a.count);
    const share = maps.length ? `It is at ${percent(word.share)} of the pixels in this file.` : "";
    refill(
      details,
      element("div", { class: "subject" }, wordPicture(word), element("div", {}, heading(`Word ${word.id}`), note(share))),
      holders.length > 0 && [
        element("h4", {}, "Windows that have it, with their surroundings"),
        fillList(examples, examplesOf(word, maps).map(exampleTile)),
        element("h4", {}, "Images with the most of it"),
        fillList(imageList, holders.slice(0, WORD_EXAMPLES).map(imageTile)),
      ],
    );
  }

  function build() {
    const about = `The small patterns, of ${size} × ${size} pixels, that the images are made of. Brightness and contrast are left out.`;
    const held = result.maps.length > 0 && note(`This file holds the words of ${imagesRemark(images.length, result.allImages)}, or of parts of them.`, result.tone);
    return [pane("gallery", heading("Words", firstOf(words.length, result.allWords)), note(about, held && "The commonest come first."), gallery, held), details, viewer.node];
  }

  async function show(place, isCurrent) {
    const maps = await census();
    if (!isCurrent()) return;
    const ranked = [...words].sort((a, b) => b.count - a.count);
    const wordTile = (word) => {
      const caption = element("span", { class: "caption" }, element("b", {}, String(word.id)), maps.length > 0 && small(`${(100 * word.share).toFixed(1)}%`));
      return tile(word, `Word ${word.id}`, () => go(view, { word: word.id }), wordPicture(word), caption);
    };
    if (!gallery.children.length) fillList(gallery, ranked.map(wordTile));
    const word = lookUp(words, place.word, "word") ?? ranked[0];
    changed(word, () => describe(word, maps));
    const image = lookUp(images, place.image, "image") ?? word.holders[0]?.image;
    const example = pixelIn(place) && place;
    press(gallery, (item) => item === word, true);
    press(imageList, (item) => item === image && !example);
    press(examples, (item) => item.image === image && item.top === place.top && item.left === place.left);
    const remark = maps.length ? `None of the pixels in this file has word ${word.id}.` : "This store holds words but no maps of them.";
    await viewer.show(image ? await sceneOf(word, image, example) : { remark }, isCurrent);
  }

  const cover = () => ({
    picture: element("div", { class: "mosaic fine" }, words.slice(0, 48).map(wordPicture)),
    text: `${counted(result.allWords, "small pattern")} that the images are made of.`,
  });
  const entries = () => [
    ...words.map(({ id }) => ({ text: `Word ${id}`, number: id, place: { word: id } })),
    ...imageEntries(images),
  ];
  return Object.assign(view, { layout: "three", build, show, cover, entries, totals: { word: result.allWords } });
}

addResultViews("words", "Words", wordsView);
