// The chosen patch, level and label, and everything that follows them.

const sampled = new Map(data.patches?.map((patch) => [patch.id, patch]));
// The anchor is the fragment whose label stays chosen as the slider moves.
const state = { patch: undefined, level: data.levels, choice: undefined, anchor: undefined };
const drawn = { turn: 0, patch: undefined, common: undefined, choice: null };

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
  const ranking = byId("ranking").value;
  if (drawn.common !== ranking + level) await showCommon(level, ranking, isCurrent);
  if (!isCurrent()) return;
  drawn.common = ranking + level;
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
  const leaves = [...regionsUnder(node)].map((region) => patch.leaves[region - 1]);
  chooseLeaf(leaves.includes(state.anchor) ? state.anchor : largest(leaves.map((node) => ({ patch, node }))).node, level);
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

/** Thousands of pictures would take seconds to load, so the list's buttons get theirs as they come into view. */
const nearView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearView.unobserve(target);
      target.replaceChildren(element("img", { alt: "", src: target.patch.original ?? target.patch.decoded }));
    }
  },
  { root: byId("picker"), rootMargin: "50px" },
);

/** List the sampled patches of one cluster, or all of them. */
function listPatches(cluster) {
  const patches = data.patches.filter((patch) => cluster === undefined || patch.cluster === cluster);
  const button = (patch) => Object.assign(tile(placeOf(patch), () => choose(undefined, patch)), { patch });
  fillList(byId("picker"), patches.map(button));
  nearView.disconnect();
  for (const each of buttonsOf(byId("picker"))) nearView.observe(each);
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

/** Open on something worth seeing: a patch with contrast, a small tree, and a label that it shares. */
function openingPatch() {
  const labels = data.patches[0].tree && labelsAt(data.levels);
  const interest = (patch) => {
    if (!labels) return patch.contrast;
    const roots = cutAt(patch, data.levels);
    const shared = roots.filter((node) => labels.get(node.label).length > 1).map((node) => areaOf(patch, node));
    const share = Math.min(0.6, Math.max(0.01, ...shared)) / (roots.length === 1 ? 3 : 1);
    const joins = Math.min(10, 1 + patch.nodes.length - patch.leaves.length);
    return (patch.contrast * share * joins) / Math.max(16, patch.leaves.length);
  };
  const interests = data.patches.map(interest);
  return data.patches[interests.indexOf(interests.reduce((a, b) => Math.max(a, b)))];
}

function startExplorer() {
  if (byId("filter")) startFilter(byId("filter"));
  listPatches();
  for (const id of ["picker", "tree", "common", "matches"]) useArrows(byId(id), true);
  useMap(byId("fragment-map"), () => 0);
  useMap(byId("syntax-map"), () => state.level);
  byId("level")?.addEventListener("input", ({ target }) => setLevel(Number(target.value)));
  byId("ranking")?.addEventListener("change", refresh);
  byId("lower")?.addEventListener("click", () => setLevel(lowerChange()));
  byId("higher")?.addEventListener("click", () => setLevel(higherChange()));
  choose(undefined, openingPatch());
}
