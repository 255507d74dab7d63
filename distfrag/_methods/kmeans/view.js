// Two views of patches or vectors: the clusters, and the least typical.

function clustersView(view) {
  const { clusters } = rows;
  const membersOf = (cluster) => [...cluster.typical, ...cluster.untypical];
  const sampledIn = (cluster) => rows.patches.filter((patch) => patch.cluster === cluster.id);
  const [details, viewer, changed] = [pane("details members"), rowViewer("of its cluster"), whenChanged()];
  const [typical, untypical] = [list("rows", "Typical members"), list("rows", "Least typical members")];
  let centres;

  function centreTile(cluster) {
    const [first] = cluster.typical;
    const picture = cluster.picture ? element("img", { class: "patch", src: cluster.picture, alt: "" }) : first && rowPicture(first);
    const label = `Cluster ${cluster.id}, ${counted(cluster.size, ROW, ROWS)}`;
    const parts = [picture, shareBar(cluster.size / (clusters[0].size || 1)), numberAndCount(cluster.id, cluster.size)];
    const example = !picture && first && nameLabel(titleOf(first));
    return tile(cluster, label, () => go(view, { cluster: cluster.id }), parts, example);
  }

  function describe(cluster) {
    const card = (row) => rowCard(row, () => go(view, { cluster: cluster.id, patch: row.id }), `distance ${brief(row.distance)}`);
    const part = (title, node, members) => members.length > 0 && [element("h4", {}, title), fillList(node, members.map(card))];
    const why = rows.hasLabels ? "Its members did not fit in this file." : "The store holds only the centres.";
    const count = sampleViewOf() ? sampledIn(cluster).length : 0;
    refill(
      details,
      heading(`Cluster ${cluster.id}`, `${counted(cluster.size, ROW, ROWS)}${rows.hasLabels ? `, ${percent(cluster.size / rows.allPatches)}` : ""}`),
      part("Typical: nearest to the centre", typical, cluster.typical),
      part("Least typical: farthest from it", untypical, cluster.untypical),
      cluster.size > 0 && !cluster.typical.length && note(why),
      count > 0 && element("p", {}, linkTo(sampleViewOf(), { cluster: cluster.id }, `Explore its ${counted(count, `sampled ${ROW}`, `sampled ${ROWS}`)}`)),
    );
    details.scrollTop = 0;
  }

  function build() {
    centres = list(rows.areVectors && !rowImages.length ? "tiles labels" : "tiles", "Centres", clusters.map(centreTile));
    const listed = clusters.length < rows.allClusters ? `the ${whole(clusters.length)} largest of ${whole(rows.allClusters)}` : whole(clusters.length);
    const what = rows.areVectors ? "Each with its number, its size and its most typical member" : `${rows.areShapes ? "Each centre as a shape, at full contrast," : "Each centre"} with its number and its size`;
    const [least, median, most] = rows.clusterSizes.map((size) => size.toLocaleString("en-US"));
    const sizes = `Sizes run from ${most} down to ${least}; the median is ${median}.`;
    return [pane("gallery", heading("Clusters", listed), note(`${what}, the largest first.`, sizes), centres, note(rows.tone)), details, viewer.node];
  }

  function show(place, isCurrent) {
    const asked = lookUp([...listedRows, ...rows.patches], place.patch, ROW);
    const cluster = lookUp(clusters, asked?.cluster ?? place.cluster, "cluster") ?? clusters[0];
    const row = asked?.cluster === cluster.id ? asked : (membersOf(cluster)[0] ?? sampledIn(cluster)[0]);
    press(centres, (item) => item === cluster, true);
    changed(cluster, describe);
    for (const each of [typical, untypical]) press(each, (item) => item.id === row?.id);
    const others = [...membersOf(cluster), ...sampledIn(cluster)];
    return viewer.showRow(row, others, ({ id }) => go(view, { cluster: cluster.id, patch: id }), isCurrent);
  }

  function cover() {
    const isPlane = rows.areVectors && !rowImages.length && rows.patches[0]?.at;
    const examples = clusters.map((cluster) => cluster.typical[0] ?? cluster);
    const step = Math.max(1, Math.floor(examples.length / 12));
    return {
      picture: isPlane ? planeThumbnail() : rowsCover(examples.filter((_, i) => i % step === 0)),
      text: `${counted(rows.allClusters, "group")} of like ${ROWS}, among ${whole(rows.allPatches)}.`,
    };
  }

  const entries = () => [
    ...clusters.map(({ id }) => ({ text: `Cluster ${id}`, number: id, place: { cluster: id } })),
    ...rowEntries([...clusters.flatMap(membersOf), ...(sampleViewOf() || !rows.hasLabels ? [] : rows.patches)], ({ cluster, id }) => ({ cluster, patch: id })),
  ];
  view.totals.cluster = rows.allClusters;
  return Object.assign(view, { layout: "three", build, show, cover, entries });
}

function outliersView(view) {
  const { outliers } = rows;
  const viewer = rowViewer("of the least typical");
  const open = ({ id }) => go(view, { patch: id });
  let cards;

  function build() {
    cards = list("rows large", `Least typical ${ROWS}`, outliers.map((row) => rowCard(row, () => open(row), `distance ${brief(row.distance)}`, `cluster ${row.cluster}`)));
    const about = `Of all ${counted(rows.allPatches, ROW, ROWS)}, the ${outliers.length} farthest from their centres. The distance is to the centre that the other members alone would give.`;
    return [pane("gallery", heading(`Least typical ${ROWS}`), note(about), cards), viewer.node];
  }

  function show(place, isCurrent) {
    const row = lookUp(outliers, place.patch, `least typical ${ROW}`) ?? outliers[0];
    press(cards, (item) => item === row, true);
    return viewer.showRow(row, outliers, open, isCurrent);
  }

  const cover = () => ({ picture: rowsCover(outliers), text: `The ${ROWS} that fit their clusters worst.` });
  return Object.assign(view, { layout: "two", build, show, cover, entries: () => rowEntries(outliers, ({ id }) => ({ patch: id })) });
}

listedRows.push(...rows.outliers, ...rows.clusters.flatMap(({ typical, untypical }) => [...typical, ...untypical]));
if (rows.outliers.length) addRowsView("outliers", "Least typical", outliersView);
if (rows.clusters.length) addRowsView("clusters", "Clusters", clustersView);
