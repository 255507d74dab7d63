// A patch's forest, with each node drawn as its region.

const NODE_GAP = 5;
const ROW_GAP = 17;
const [LEAST_NODE, LARGEST_NODE] = [30, 48];

/**
 * Give each node of a tree its `column` and its `row` below the root. Return the nodes, parents first. Small branches
 * go to the left and a node stays near its first child, so that a large tree is dense round any of its nodes.
 */
function layOut(root) {
  const [nodes, waiting] = [[], [root]];
  let columns = 0;
  while (waiting.length) {
    const node = waiting.pop();
    nodes.push(node);
    node.row = node === root ? 0 : node.parent.row + 1;
    if (node.kind === LEAF) node.column = columns++;
    waiting.push(...[...node.children].sort((a, b) => regionsUnder(a).size - regionsUnder(b).size).reverse());
  }
  for (const node of nodes.filter(({ kind }) => kind !== LEAF).reverse()) {
    const below = node.children.map((child) => child.column);
    node.column = Math.min((Math.min(...below) + Math.max(...below)) / 2, Math.min(...below) + 1);
  }
  return { nodes, columns, depth: Math.max(...nodes.map((node) => node.row)) };
}

function nodeButton(patch, node, place, onchoose) {
  const choice = choiceOf(node);
  const what = [`a leaf`, `made by rule ${node.symbol}`, `a group of ${node.children.length}`][node.kind];
  const button = tile(
    node,
    `${choiceName(choice)}: ${what}, ${percent(areaOf(patch, node))} of the patch`,
    () => onchoose(choice),
    regionThumbnail(patch, node),
    node.kind !== LEAF && element("b", {}, String(node.level)),
  );
  button.style.cssText = place + (node.label === null ? "" : `border-color: ${cssColour(node.label)}`);
  return button;
}

function drawTree(patch, { nodes, columns, depth }, size, onchoose) {
  const aspect = Math.min(4, Math.max(0.25, rows.width / rows.height));
  const [width, height] = [size * Math.min(1, aspect), size / Math.max(1, aspect) + 4];
  const left = (node) => node.column * (width + NODE_GAP);
  const top = (node) => node.row * (height + ROW_GAP);
  const edges = nodes.slice(1).map((node) => {
    const start = top(node.parent) + height;
    return `M${left(node.parent) + width / 2},${start}v${ROW_GAP / 2 - 1}H${left(node) + width / 2}V${top(node)}`;
  });
  const box = { width: columns * (width + NODE_GAP) - NODE_GAP, height: depth * (height + ROW_GAP) + height };
  return element(
    "div",
    { style: `width: ${box.width}px; height: ${box.height}px` },
    svg("svg", { ...box, "aria-hidden": true }, svg("path", { d: edges.join("") })),
    ...nodes.map((node) => nodeButton(patch, node, `left: ${left(node)}px; top: ${top(node)}px; width: ${width}px;`, onchoose)),
  );
}

function showForest(forest, patch, onchoose) {
  const roots = nodesOf(patch).filter((node) => !node.parent);
  const trees = roots.map(layOut).sort((a, b) => b.columns - a.columns);
  if (!trees.length) return fillList(forest, [note("This patch uses no fragment: all its pixels are private.")]);
  const fitting = Math.floor((forest.clientWidth - 30) / trees[0].columns) - NODE_GAP;
  const size = clamp(fitting, LEAST_NODE, LARGEST_NODE);
  fillList(forest, trees.map((tree) => drawTree(patch, tree, size, onchoose)));
}

function markForest(forest, level, chosen) {
  for (const button of buttonsOf(forest)) button.classList.toggle("later", button.item.level > level);
  press(forest, (node) => node === chosen, true);
  if (!chosen && forest.querySelector("button")) reveal(forest.querySelector("button"));
}
