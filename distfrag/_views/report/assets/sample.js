// The sampled rows, as a list to pick from.

function sampleNote() {
  const [all, extra] = [counted(rows.allPatches, ROW, ROWS), rows.patches.length - rows.random];
  const drawn = `A sample: ${whole(rows.random)} of ${all}, drawn at random with seed ${rows.seed}`;
  return note(
    rows.random === rows.allPatches
      ? `Every one of the ${all} is here.`
      : `${drawn}${rows.isCutShort ? " (as many as fit in this file)" : ""}${extra ? `, and ${extra} of the least typical` : ""}.`,
    rows.step > 1 && `Pictures keep one pixel in ${rows.step} each way.`,
    rows.isLossy && !rows.areVectors && "They are JPEG previews; errors and maps come from the stored values.",
    rows.tone,
  );
}

/** The list of sampled patches, and the filter that narrows it to one cluster. It always holds the chosen patch. */
class Picker {
  /** It opens on the patch of the greatest `interest`. */
  constructor(onchoose, onfilter, interest = (patch) => patch.contrast) {
    const clusters = [...new Set(rows.patches.map((patch) => patch.cluster))].sort((a, b) => a - b);
    const options = [new Option("All clusters", ""), ...clusters.map((cluster) => new Option(`Cluster ${cluster}`, cluster))];
    const onchange = () => onfilter(this.filter.value === "" ? undefined : +this.filter.value);
    this.filter = element("select", { "aria-label": "List the patches of one cluster", hidden: rows.hasLabels ? undefined : true, onchange }, options);
    this.list = list(rows.areVectors ? "picker rows" : "picker", "Sampled patches");
    Object.assign(this, { onchoose, interest: remembered(interest), changed: whenChanged() });
  }

  tileOf(patch) {
    if (rows.areVectors) return rowCard(patch, () => this.onchoose(patch));
    const draw = (button) => button.append(element("img", { class: "patch", alt: "", src: pictureOf(patch) }));
    return lazily(tile(patch, describeRow(patch), () => this.onchoose(patch)), draw);
  }

  /** Show a place. Return its patch, and the cluster that is listed: all of them, if the patch is of another. */
  show(place) {
    const asked = lookUp(rows.patches, place.patch, `sampled ${ROW}`);
    const inCluster = rows.patches.filter((patch) => place.cluster !== undefined && patch.cluster === place.cluster);
    const cluster = (asked ? inCluster.includes(asked) : inCluster.length) ? place.cluster : undefined;
    const listed = cluster === undefined ? rows.patches : inCluster;
    const patch = asked ?? greatest(listed, this.interest);
    this.changed(cluster, () => fillList(this.list, listed.map((each) => this.tileOf(each))));
    this.filter.value = cluster ?? "";
    press(this.list, (item) => item === patch, true);
    return { patch, cluster };
  }
}

const sampleEntries = () => rowEntries(rows.patches, ({ id }) => ({ patch: id }));

function sampleView(view) {
  const viewer = rowViewer();
  let shown;
  const open = ({ id }) => go(view, { cluster: shown.cluster, patch: id });
  const picker = new Picker(open, (cluster) => go(view, { cluster }));
  const build = () => [pane("gallery", element("div", { class: "bar" }, heading("Sample"), picker.filter), sampleNote(), picker.list), viewer.node];
  const show = (place, isCurrent) => viewer.showRow((shown = picker.show(place)).patch, [], open, isCurrent);
  const cover = () => ({
    picture: rowsCover(rows.patches.slice(0, 12).map((patch) => ({ ...patch, picture: patch.original }))),
    text: `${counted(rows.patches.length, ROW, ROWS)} to look through.`,
  });
  return Object.assign(view, { layout: "two", build, show, cover, entries: sampleEntries });
}

/** The plain list, unless another view shows the sample: that of fragments or, for vectors, that of clusters. */
function addSampleView() {
  document.body.style.setProperty("--aspect", rows.areVectors ? 1 : clamp(rows.patchWidth / rows.patchHeight, 0.25, 4));
  document.body.style.setProperty("--pixels", (rows.isLossy ?? Math.max(rows.patchWidth, rows.patchHeight) > 64) ? "auto" : "pixelated");
  if (rows.patches.length && !rowViews.fragments && !(rows.areVectors && rows.hasLabels)) addRowsView("sample", "Sample", sampleView);
  if (!rows.patches.length && rows.isCutShort) {
    byId("summary").prepend(note("No patch is shown, because a single one does not fit in this file. Use distfrag.plot."));
  }
}
