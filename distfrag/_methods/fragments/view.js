// The sampled patches with their fragments and syntax.

/** The pictures of one patch: as it is, as it is decoded, and its labels. */
class Panels {
  /** `onleaf(leaf, level)` gets a click on a map, and `onstep(step, level)` an arrow key. */
  constructor(onleaf, onstep) {
    const [first] = rows.patches;
    const picture = (name, alt) => first[name] && element("img", { class: `patch ${name}`, alt });
    const map = (name, label, levelOf) => this.listening(element("canvas", { class: `patch ${name}`, tabindex: 0, role: "application", "aria-label": label }), levelOf, onleaf, onstep);
    this.pictures = { original: picture("original", "The patch"), decoded: picture("decoded", "Its decoding"), error: picture("error", "The size of its error at each pixel") };
    this.fragments = map("fragment-map", "Fragment map. Arrow keys choose a fragment.", () => 0);
    this.labels = rows.levels > 0 && map("syntax-map", "Syntax map. Arrow keys choose a label.", () => this.level);
    this.region = element("canvas", { class: "patch region", role: "img", "aria-label": "The chosen label's region" });
    const figure = (content, ...caption) => content && element("figure", {}, content, (content.caption = element("figcaption", {}, caption)));
    this.node = element(
      "div",
      { class: "panels" },
      figure(this.pictures.original, "Original"),
      figure(this.pictures.decoded, "Decoding"),
      figure(this.pictures.error, "Error ", small("0 ", rampBar(), ` ${brief(rows.largestError)}`)),
      [this.fragments, this.labels, this.region].map((canvas) => figure(canvas)),
    );
  }

  listening(canvas, levelOf, onleaf, onstep) {
    const leafAt = ({ offsetX, offsetY }) => {
      const along = (offset, length, pixels) => clamp(Math.floor((offset / length) * pixels), 0, pixels - 1);
      const [x, y] = [along(offsetX, canvas.clientWidth, rows.width), along(offsetY, canvas.clientHeight, rows.height)];
      return this.patch?.leaves[this.patch.map[y * rows.width + x] - 1];
    };
    const onmousemove = (event) => {
      canvas.style.cursor = leafAt(event) ? "" : "not-allowed";
      canvas.title = leafAt(event) ? "" : "A private pixel: stored exactly, under no label";
    };
    const onkeydown = (event) => {
      const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
      if (!step || !this.patch?.leaves.length || event.altKey || event.metaKey) return;
      event.preventDefault();
      inPlace(() => onstep(step, levelOf()));
    };
    return filled(canvas, { onmousemove, onkeydown, onclick: (event) => leafAt(event) && onleaf(leafAt(event), levelOf()) }, []);
  }

  show(patch, level, choice, node) {
    Object.assign(this, { patch, level });
    for (const [name, picture] of Object.entries(this.pictures)) if (picture) picture.src = patch[name];
    const privateShare = patch.areas[0] ? `, ${percent(patch.areas[0] / patch.map.length)} private` : "";
    const captioned = (canvas, title, remark) => refill(canvas.caption, `${title} `, small(remark));
    captioned(drawMap(this.fragments, patch, 0, node), "Fragments", whole(patch.leaves.length) + privateShare);
    if (this.labels) captioned(drawMap(this.labels, patch, level, node), `Level ${level}`, counted(cutAt(patch, level).length, "label"));
    captioned(drawRegion(this.region, patch, node), choice ? choiceName(choice).replace(/ (at|of) level.*/, "") : "No label", node ? percent(areaOf(patch, node)) : "");
  }
}

/** The slider of syntax levels, with a tick at each level that changes the patch. */
class Levels {
  constructor(onlevel) {
    const button = (text, label, target) => plainButton(text, label, () => target() !== undefined && onlevel(target()));
    this.lower = () => this.changes.findLast((level) => level < this.level);
    this.higher = () => this.changes.find((level) => level > this.level);
    this.buttons = [button("‹", "The previous level that changes this patch", this.lower), button("›", "The next level that changes this patch", this.higher)];
    this.input = element("input", { id: "level", type: "range", min: 0, max: rows.levels, autocomplete: "off", oninput: () => inPlace(() => onlevel(+this.input.value)) });
    [this.label, this.ticks] = [element("label", { for: "level" }), element("div", { class: "ticks", "aria-hidden": true })];
    this.node = element("div", { class: "bar levels" }, this.label, this.buttons[0], element("div", { class: "slider" }, this.input, this.ticks), this.buttons[1]);
  }

  show(patch, level) {
    this.changes = [...new Set([0, ...nodesOf(patch).map((node) => node.level)])].sort((a, b) => a - b);
    this.input.value = this.level = level;
    this.label.textContent = `Syntax level ${level} of ${rows.levels}`;
    refill(this.ticks, this.changes.slice(1).map((each) => element("i", { style: `left: ${(100 * each) / rows.levels}%` })));
    [this.lower, this.higher].forEach((target, i) => this.buttons[i].setAttribute("aria-disabled", target() === undefined));
  }
}

function forestNote() {
  const terms = "A black pixel of a map is private: it is in no fragment, and is stored exactly.";
  if (rows.levels) return note("Leaves are fragments. Other nodes bear the level that made them. A label is a fragment's number or, if negative, new in the grammar.", terms);
  return note(rows.hasGrammar ? "Syntax analysis made no level," : "There is no syntax store,", "so each fragment stands alone.", terms);
}

function fragmentsView(view) {
  // The anchor is the fragment whose label stays chosen as the slider moves.
  const state = { patch: undefined, cluster: undefined, level: rows.levels, choice: undefined, anchor: undefined };
  const choose = (choice, patch = state.patch) => go(view, { cluster: state.cluster, patch: patch.id, level: state.level, ...choice });

  function chooseLeaf(leaf, level) {
    let node = (state.anchor = leaf);
    while (node.parent?.level <= level) node = node.parent;
    choose({ level, label: node.label });
  }

  /** Follow the chosen region: up to the label that absorbs it, or down to its largest part. */
  function chooseLevel(level) {
    const { patch, choice } = state;
    if (!choice) return choose({ level });
    const leaves = [...regionsUnder(chosenNode(patch, choice))].map((region) => patch.leaves[region - 1]);
    chooseLeaf(leaves.includes(state.anchor) ? state.anchor : greatest(leaves, (leaf) => areaOf(patch, leaf)), level);
  }

  function chooseNext(step, level) {
    const { patch, choice } = state;
    const nodes = cutAt(patch, level).sort((a, b) => areaOf(patch, b) - areaOf(patch, a));
    const at = choice?.level === level ? nodes.findIndex((node) => node.label === choice.label) : -1;
    choose({ level, label: nodes.at(at < 0 ? 0 : (at + step) % nodes.length).label });
  }

  const picker = new Picker((patch) => choose({}, patch), (cluster) => go(view, { cluster, level: state.level, patch: [undefined, state.patch.cluster].includes(cluster) ? state.patch.id : undefined }), interestOf);
  const [panels, levels, viewer] = [new Panels(chooseLeaf, chooseNext), new Levels(chooseLevel), new Viewer()];
  const [forest, common, matchList] = [list("forest", "Nodes"), list("tiles common", "Recurring labels"), list("tiles matches", "Patches that have the label")];
  const [chosen, commonTitle, labelTitle] = [element("p", { class: "chosen", "aria-live": "polite" }), element("h4"), element("h3", { class: "label-title", "aria-live": "polite" })];
  const ranking = element("select", { "aria-label": "The order of the recurring labels", onchange: showCommon }, Object.entries(RANKINGS).map(([key, { text }]) => new Option(text, key)));
  const [patchChanged, choiceChanged, commonChanged] = [whenChanged(), whenChanged(), whenChanged()];

  function showCommon() {
    const { level, choice } = state;
    commonChanged(`${level} ${ranking.value}`, () => {
      const labelTile = ({ label, count, patch, node }) =>
        tile(label, `${choiceName({ level, label })}, in ${whole(count)} sampled patches`, () => choose({ level, label }, patch), regionThumbnail(patch, node), small(`in ${whole(count)}`));
      const [shown, things] = [recurringLabels(level, ranking.value), level ? `labels at level ${level}` : "fragments"];
      commonTitle.textContent = shown.length ? `Recurring ${things}` : `No ${things} recur in the sample`;
      fillList(common, shown.map(labelTile));
    });
    press(common, (label) => label === choice?.label);
  }

  function showMatches(choice) {
    state.matches = choice ? matchesOf(choice) : [];
    const count = `is in ${whole(state.matches.length)} of ${counted(rows.patches.length, "sampled patch", "sampled patches")}`;
    refill(labelTitle, choice?.label !== undefined && swatch(labelColour(choice.label)), choice ? `${choiceName(choice)} ${count}` : "No label is chosen");
    fillList(matchList, state.matches.map(({ patch, node }) => tile(patch, describeRow(patch), () => choose(choice, patch), regionThumbnail(patch, node))));
  }

  const build = () => [
    pane("top", element("div", { class: "bar" }, chosen, picker.filter), picker.list, panels.node, rows.levels > 0 && levels.node),
    pane("tree", heading(rows.levels ? "Syntax tree" : "Its fragments"), forestNote(), forest),
    pane("label", labelTitle, matchList, element("div", { class: "bar" }, commonTitle, ranking), common, sampleNote()),
    viewer.node,
  ];

  async function show(place, isCurrent) {
    const { patch, cluster } = picker.show(place);
    const level = Number.isInteger(place.level) ? clamp(place.level, 0, rows.levels) : rows.levels;
    await unpack(patch);
    if (!isCurrent()) return;
    const asked = place.rule === undefined ? { level, label: place.label } : { level, rule: place.rule };
    const choice = chosenNode(patch, asked) ? asked : openingChoice(patch, level);
    const node = choice && chosenNode(patch, choice);
    Object.assign(state, { patch, cluster, level, choice });
    const facts = [rows.images[patch.image]?.short, positionOf(patch), patch.mse !== undefined && `mean squared error ${brief(patch.mse)}`];
    refill(chosen, element("strong", {}, rowName(patch)), ["", ...facts.filter(Boolean)].join(" · "));
    panels.show(patch, level, choice, node);
    if (rows.levels) levels.show(patch, level);
    patchChanged(patch, () => showForest(forest, patch, choose));
    markForest(forest, level, node);
    choiceChanged(JSON.stringify(choice), () => showMatches(choice));
    press(matchList, (item) => item === patch);
    showCommon();
    await viewer.show(await matchesScene(patch, state.matches, (other) => choose(choice, other)), isCurrent);
  }

  function cover() {
    const interest = ({ contrast, areas }) => (contrast * (1 - areas[0] / (rows.width * rows.height)) ** 4) / (8 + areas.length);
    const patches = [...rows.patches].sort((a, b) => interest(b) - interest(a)).slice(0, 6);
    const draw = (patch) => (canvas) => unpack(patch).then(() => drawMap(canvas, patch, rows.levels));
    const pair = (patch) => [element("img", { class: "patch", src: pictureOf(patch), alt: "" }), lazily(element("canvas", { class: "patch" }), draw(patch))];
    return { picture: element("div", { class: "mosaic four" }, patches.map(pair)), text: `Pieces that patches share${rows.levels ? ", and the trees that join them" : ""}.` };
  }

  /** A label is offered once, at the last level at which the sample has it. */
  function labelEntries() {
    const last = new Map();
    for (const patch of rows.patches) {
      for (const node of nodesOf(patch).filter((each) => each.kind !== LEAF)) {
        const choice = choiceOf(node);
        const key = choice.label === undefined ? `rule ${choice.rule}` : `label ${choice.label}`;
        if (!(last.get(key)?.level >= choice.level)) last.set(key, { ...choice, patch: patch.id });
      }
    }
    const fragments = [...labelsAt(0)].map(([label, matches]) => ({ level: 0, label, patch: largest(matches).patch.id }));
    return [...fragments, ...last.values()].map((place) => ({ text: choiceName(place), number: place.label ?? place.rule, place }));
  }

  view.totals.fragment = rows.allFragments;
  return Object.assign(view, { layout: "bench", build, show, cover, entries: () => [...sampleEntries(), ...labelEntries()] });
}

if (rows.patches.length) addRowsView("fragments", rows.levels ? "Fragments and syntax" : "Fragments", fragmentsView);
