// The chosen patch, level and label, and everything that follows them.

const sampled = new Map(data.patches?.map((patch) => [patch.id, patch]));
const state = { patch: undefined, level: data.levels, choice: undefined };
const drawn = { turn: 0, patch: undefined, level: undefined, choice: null };

function describePatch(patch) {
  const facts = [
    patch.image && `${imageName(data.images[patch.image])}, ${position(patch)}`,
    patch.cluster !== undefined && `cluster ${patch.cluster} at distance ${brief(patch.distance)}`,
    patch.mse !== undefined && `mean squared error ${brief(patch.mse)}`,
  ];
  byId("chosen").replaceChildren(element("strong", {}, `Patch ${patch.id}`), ["", ...facts.filter(Boolean)].join(" · "));
  for (const name of ["original", "decoded", "error"]) byId(name)?.setAttribute("src", patch[name]);
  press(byId("picker"), (button) => button.patch === patch);
}

function caption(id, title, remark) {
  byId(id).replaceChildren(`${title} `, element("small", {}, remark));
}

const changesOf = (patch) => [...new Set([0, ...nodesOf(patch).map((node) => node.level)])].sort((a, b) => a - b);
const lowerChange = () => changesOf(state.patch).filter((level) => level < state.level).at(-1);
const higherChange = () => changesOf(state.patch).find((level) => level > state.level);

function drawPatch(patch) {
  drawMap(byId("fragment-map"), patch, 0);
  const privateShare = patch.areas[0] ? `, ${percent(patch.areas[0] / patch.map.length)} private (black)` : "";
  caption("fragment-caption", "Fragments", whole(patch.leaves.length) + privateShare);
  showForest(patch);
  const tick = (level) => element("i", { style: `left: ${(100 * level) / data.levels}%` });
  byId("changes")?.replaceChildren(...changesOf(patch).slice(1).map(tick));
}

function drawLevel({ patch, level }) {
  drawMap(byId("syntax-map"), patch, level);
  caption("syntax-caption", `Level ${level}`, counted(cutAt(patch, level).length, "label"));
  byId("level").value = byId("level-value").value = level;
  byId("lower").setAttribute("aria-disabled", lowerChange() === undefined);
  byId("higher").setAttribute("aria-disabled", higherChange() === undefined);
}

/** The label that a patch opens with: of those that recur, the largest. */
function openingChoice(patch, level) {
  const labels = labelsAt(level);
  const own = cutAt(patch, level).map((node) => ({ patch, node }));
  const recurring = own.filter(({ node }) => labels.get(node.label).length > 1);
  return own.length ? { level, label: largest(recurring.length ? recurring : own).node.label } : undefined;
}

/** Bring the page up to `state`. Pictures unpack in the background, so a later call overtakes this one. */
async function refresh() {
  const turn = ++drawn.turn;
  const isCurrent = () => turn === drawn.turn;
  const { patch, level } = state;
  describePatch(patch);
  if (!patch.tree) return;
  byId("explorer").setAttribute("aria-busy", true);
  await unpack(patch);
  if (!isCurrent()) return;
  if (!state.choice || !chosenNode(patch, state.choice)) state.choice = openingChoice(patch, level);
  const choice = state.choice;
  const node = choice && chosenNode(patch, choice);
  if (drawn.patch !== patch) drawPatch((drawn.patch = patch));
  if (data.levels) drawLevel(state);
  drawRegion(byId("region"), patch, node);
  caption("region-caption", choice ? choiceName(choice) : "No label", node ? percent(areaOf(patch, node)) : "");
  markForest(level, node);
  if (drawn.choice !== choice) await showMatches(choice, isCurrent);
  if (!isCurrent()) return;
  drawn.choice = choice;
  markMatches();
  if (drawn.level !== level) await showCommon(level, isCurrent);
  if (!isCurrent()) return;
  drawn.level = level;
  press(byId("common"), (button) => choice?.level === level && button.label === choice.label);
  byId("explorer").setAttribute("aria-busy", false);
}

function choose(choice, patch = state.patch) {
  Object.assign(state, { choice, patch });
  refresh();
}

/** Move the slider, and follow the chosen region: up to the label that absorbs it, or down to its largest part. */
function setLevel(level) {
  if (level === undefined) return;
  const { patch, choice } = state;
  const node = choice && patch.map && chosenNode(patch, choice);
  state.level = level;
  if (!node) return choose(undefined);
  const leaves = [...regionsUnder(node)].map((region) => ({ patch, node: patch.leaves[region - 1] }));
  if (!regionsUnder(node).has(state.anchor?.region) || !patch.leaves.includes(state.anchor)) {
    state.anchor = largest(leaves).node;
  }
  chooseLeaf(state.anchor, level);
}

function chooseLeaf(leaf, level) {
  let node = (state.anchor = leaf);
  while (node.parent?.level <= level) node = node.parent;
  choose({ level, label: node.label });
}

function useMap(canvas, levelOf) {
  const leafAt = ({ offsetX, offsetY }) => {
    const along = (offset, length, pixels) => Math.min(pixels - 1, Math.max(0, Math.floor((offset / length) * pixels)));
    const [x, y] = [along(offsetX, canvas.clientWidth, data.width), along(offsetY, canvas.clientHeight, data.height)];
    return state.patch.map && state.patch.leaves[state.patch.map[y * data.width + x] - 1];
  };
  canvas?.addEventListener("mousemove", (event) => {
    canvas.style.cursor = leafAt(event) ? "" : "not-allowed";
    canvas.title = leafAt(event) ? "" : "A private pixel: stored exactly, under no label";
  });
  canvas?.addEventListener("click", (event) => leafAt(event) && chooseLeaf(leafAt(event), levelOf()));
  canvas?.addEventListener("keydown", (event) => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    const { patch, choice } = state;
    if (!step || !patch.map || !patch.leaves.length) return;
    event.preventDefault();
    const level = levelOf();
    const nodes = cutAt(patch, level).sort((a, b) => areaOf(patch, b) - areaOf(patch, a));
    const at = choice?.level === level ? nodes.findIndex((node) => node.label === choice.label) : -1;
    choose({ level, label: nodes.at(at < 0 ? 0 : (at + step) % nodes.length).label });
  });
}

/** List the sampled patches of one cluster, or all of them. */
function listPatches(cluster) {
  const patches = data.patches.filter((patch) => cluster === undefined || patch.cluster === cluster);
  const button = (patch) => {
    const picture = element("img", { loading: "lazy", alt: "", src: patch.original ?? patch.decoded });
    return Object.assign(tile(placeOf(patch), () => choose(undefined, patch), picture), { patch });
  };
  fillList(byId("picker"), patches.map(button));
  if (byId("filter")) byId("filter").value = cluster ?? "";
  return patches;
}

/** Open a patch from elsewhere on the page. */
function visit(patch) {
  if (!buttonsOf(byId("picker")).some((button) => button.patch === patch)) listPatches();
  choose(undefined, patch);
  byId("explorer").scrollIntoView();
  byId("picker").querySelector('[aria-pressed="true"]').focus({ preventScroll: true });
}

function startFilter(filter) {
  const clusters = [...new Set(data.patches.map((patch) => patch.cluster))].sort((a, b) => a - b);
  const options = clusters.map((cluster) => new Option(`Cluster ${cluster}`, cluster));
  filter.append(new Option("All clusters", ""), ...options);
  filter.addEventListener("change", () => {
    const patches = listPatches(filter.value === "" ? undefined : Number(filter.value));
    if (patches.includes(state.patch)) refresh();
    else choose(undefined, patches[0]);
  });
}

/** Open on a patch whose fragments are mostly joined, in a tree that is small enough to read. */
function openingPatch() {
  const interest = (patch) => {
    const joins = nodesOf(patch).filter((node) => node.kind !== LEAF).length;
    return joins - 2 * Math.max(0, patch.leaves.length - 14);
  };
  return data.patches.reduce((a, b) => (a.tree && interest(b) > interest(a) ? b : a));
}

function startExplorer() {
  if (byId("filter")) startFilter(byId("filter"));
  listPatches();
  for (const id of ["picker", "tree", "common", "matches"]) useArrows(byId(id), true);
  useMap(byId("fragment-map"), () => 0);
  useMap(byId("syntax-map"), () => state.level);
  byId("level")?.addEventListener("input", ({ target }) => setLevel(Number(target.value)));
  byId("lower")?.addEventListener("click", () => setLevel(lowerChange()));
  byId("higher")?.addEventListener("click", () => setLevel(higherChange()));
  choose(undefined, openingPatch());
}
