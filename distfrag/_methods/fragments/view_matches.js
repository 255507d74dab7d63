// One label across the sample: the patches that have it, and where they lie in their images.

const COMMON_LABELS = 8;

function matchesOf(choice) {
  const matches = rows.patches.map((patch) => ({ patch, node: chosenNode(patch, choice) })).filter(({ node }) => node);
  for (const match of matches) match.area = areaOf(match.patch, match.node);
  return matches.sort((a, b) => b.area - a.area);
}

/** For each label after a level, the patches that have it. */
const labelsAt = remembered((level) => {
  const labels = new Map();
  for (const patch of rows.patches) {
    for (const node of cutAt(patch, level)) {
      if (!labels.has(node.label)) labels.set(node.label, []);
      labels.get(node.label).push({ patch, node });
    }
  }
  return labels;
});

const largest = (matches) => greatest(matches, ({ patch, node }) => areaOf(patch, node));

/** What one patch adds to a label's rank. By area alone, flat backgrounds would fill the list. */
const RANKINGS = {
  detail: { text: "with the most contrast", weigh: ({ patch, node }) => areaOf(patch, node) * patch.contrast ** 2 },
  area: { text: "that cover the most", weigh: ({ patch, node }) => areaOf(patch, node) },
  count: { text: "in the most patches", weigh: () => 1 },
};

/** Return the first few of the labels that are in several patches, each with its largest region. */
function recurringLabels(level, ranking) {
  const recurring = [...labelsAt(level)].filter(([, matches]) => matches.length > 1);
  const ranked = recurring.map(([label, matches]) => {
    return { label, matches, rank: matches.reduce((sum, match) => sum + RANKINGS[ranking].weigh(match), 0) };
  });
  const first = ranked.sort((a, b) => b.rank - a.rank).slice(0, COMMON_LABELS);
  return first.map(({ label, matches }) => ({ label, count: matches.length, ...largest(matches) }));
}

/** A patch in its image, with the label's region filled in every patch there that has it. */
async function matchesScene(patch, matches, onchoose) {
  const scene = patchScene(patch, matches.map((match) => match.patch), "with this label", onchoose);
  if (!scene.overlay) return scene;
  const inImage = matches.filter((match) => match.patch.image === patch.image);
  await Promise.all(inImage.map((match) => unpack(match.patch)));
  const fills = inImage.map((match) => {
    const regions = regionsUnder(match.node);
    return paintRegions(match.patch, (region) => [255, 122, 26, regions.has(region) ? 120 : 0]);
  });
  const overlay = (pen) => {
    inImage.forEach((match, i) => pen.picture(fills[i], patchBox(match.patch)));
    scene.overlay(pen);
  };
  return { ...scene, overlay };
}

/** The label that a patch opens with: of those that recur, the largest. */
function openingChoice(patch, level) {
  const own = cutAt(patch, level).map((node) => ({ patch, node }));
  const recurring = own.filter(({ node }) => labelsAt(level).get(node.label).length > 1);
  return own.length ? { level, label: largest(recurring.length ? recurring : own).node.label } : undefined;
}

/** The view opens on something worth seeing: a patch with contrast, a small tree, and a label that it shares. */
function interestOf(patch) {
  const roots = cutAt(patch, rows.levels);
  const shared = roots.filter((node) => labelsAt(rows.levels).get(node.label).length > 1).map((node) => areaOf(patch, node));
  const share = Math.min(0.6, Math.max(0.01, ...shared)) / (roots.length === 1 ? 3 : 1);
  const joins = Math.min(10, 1 + patch.nodes.length - patch.leaves.length);
  return (patch.contrast * share * joins) / Math.max(16, patch.leaves.length);
}
