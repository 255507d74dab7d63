// The list of views, the first screen, and the start.

const MAKERS = { motifs: motifsView, segments: segmentsView, novelty: noveltyView, words: wordsView };

function addResults() {
  for (const result of data.results) {
    const alike = data.results.filter(({ kind }) => kind === result.kind);
    const title = result.kind[0].toUpperCase() + result.kind.slice(1);
    const name = result === alike[0] ? result.kind : `${result.kind}-${alike.indexOf(result) + 1}`;
    views.push(MAKERS[result.kind](result, { name, title: alike.length > 1 ? `${title} (${result.store})` : title }));
  }
}

function addRows() {
  const add = (key, maker, name, title) => views.push((rowViews[key] = maker({ name, title })));
  document.body.style.setProperty("--aspect", rows.areVectors ? 1 : clamp(rows.width / rows.height, 0.25, 4));
  document.body.style.setProperty("--pixels", rows.isLossy ? "auto" : "pixelated");
  if (rows.copies) add("copies", copiesView, "copies", "Near copies");
  if (rows.outliers.length) add("outliers", outliersView, "outliers", "Least typical");
  if (rows.clusters.length) add("clusters", clustersView, "clusters", "Clusters");
  if (rows.patches[0]?.tree) add("sample", fragmentsView, "fragments", rows.levels ? "Fragments and syntax" : "Fragments");
  else if (rows.patches.length && !(rows.areVectors && rows.hasLabels)) add("sample", sampleView, "sample", "Sample");
  else if (!rows.patches.length && rows.isCutShort) {
    byId("summary").prepend(note("No patch is shown, because a single one does not fit in this file. Use distfrag.plot."));
  }
}

/** The first screen of a report that has several views: a picture of what each one found. */
function foundView(others) {
  const card = (view) => {
    const { picture, strip, text } = view.cover();
    const words = element("div", {}, element("h3", {}, view.title), note(text));
    const link = linkTo(view, {}, element("div", { class: "cover" }, picture), strip && element("div", { class: "strip" }, strip), words);
    return filled(link, { class: "card" }, []);
  };
  return { name: "found", title: "Found", layout: "document", build: () => element("div", { class: "covers" }, others.map(card)) };
}

addResults();
if (data.rows) addRows();
if (views.length > 1) views.unshift(foundView([...views]));
views.push({ name: "summary", title: "Summary", node: byId("summary") });
for (const view of views) view.tab = byId("tabs").appendChild(linkTo(view, {}, view.title));
byId("curves").append(...data.curves.map(chart));
startSearch();
addEventListener("popstate", followAddress);
addEventListener("pagehide", writeAddress);
document.addEventListener("click", (event) => event.target.closest("a") && writeAddress(), true);
followAddress();
