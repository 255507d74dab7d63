// The centres, the members of one cluster, and the least typical patches.

/** A patch with its file and position. It opens in the explorer if it is there. */
function placeCard(patch, remark) {
  const image = data.images[patch.image];
  const explorable = sampled.get(patch.id);
  return element(
    "button",
    {
      class: "place",
      tabindex: -1,
      title: `Patch ${patch.id}${image ? ` of ${image.file}` : ""}${explorable ? ". Click to explore it." : ""}`,
      "aria-disabled": explorable ? undefined : true,
      onclick: () => explorable && visit(explorable),
    },
    patch.picture && element("img", { src: patch.picture, alt: "" }),
    element(
      "span",
      {},
      element("span", { class: "name" }, image ? imageName(image) : `Patch ${patch.id}`),
      image && element("small", {}, position(patch)),
      element("small", {}, `distance ${brief(patch.distance)}`),
      remark && element("small", {}, remark),
    ),
  );
}

function memberList(title, patches) {
  if (!patches.length) return [];
  const list = element("div", { class: "places", role: "toolbar", "aria-label": title });
  fillList(list, patches.map((patch) => placeCard(patch)));
  useArrows(list, false);
  return [element("h4", {}, title), list];
}

function showCluster(cluster) {
  press(byId("centres"), (_, i) => data.clusters[i] === cluster);
  const inSample = data.patches.filter((patch) => patch.cluster === cluster.id);
  const explore = () => {
    listPatches(cluster.id);
    visit(inSample[0]);
  };
  const parts = [
    element("h3", {}, `Cluster ${cluster.id} `, element("small", {}, counted(cluster.size, "patch", "patches"))),
    ...memberList("Typical: nearest to the centre", cluster.typical),
    ...memberList("Least typical: farthest from it", cluster.untypical),
  ];
  if (cluster.size && !cluster.typical.length) {
    const why = data.outliers.length ? "Its members did not fit in this file." : "The store holds only the centres.";
    parts.push(element("p", { class: "note" }, why));
  }
  if (inSample.length) {
    const text = `Explore its ${counted(inSample.length, "sampled patch", "sampled patches")}`;
    parts.push(element("button", { class: "plain", onclick: explore }, text));
  }
  byId("members").replaceChildren(...parts);
}

function startClusters() {
  const centre = (cluster) =>
    tile(
      `Cluster ${cluster.id}, ${counted(cluster.size, "patch", "patches")}`,
      () => showCluster(cluster),
      element("img", { src: cluster.picture, alt: "" }),
      element("span", { class: "share", style: `width: ${(100 * cluster.size) / (data.clusters[0].size || 1)}%` }),
      whole(cluster.size),
    );
  fillList(byId("centres"), data.clusters.map(centre));
  useArrows(byId("centres"), true);
  showCluster(data.clusters[0]);
  if (!data.outliers.length) return;
  fillList(byId("outlier-list"), data.outliers.map((patch) => placeCard(patch, `cluster ${patch.cluster}`)));
  useArrows(byId("outlier-list"), false);
}
