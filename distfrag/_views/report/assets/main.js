// The first screen, and the start. The methods' scripts have added their views by now.

/** A picture of what a view found, as a link to it. */
function coverCard(view) {
  const { picture, strip, text } = view.cover();
  const words = element("div", {}, element("h3", {}, view.title), note(text));
  const link = linkTo(view, {}, element("div", { class: "cover" }, picture), strip && element("div", { class: "strip" }, strip), words);
  return filled(link, { class: "card" }, []);
}

if (data.rows) addSampleView();
byId("covers").append(...views.map(coverCard));
views.unshift({ name: "found", title: "Found", node: byId("found") });
views.push({ name: "summary", title: "Summary", node: byId("summary") });
for (const view of views) view.tab = byId("tabs").appendChild(linkTo(view, {}, view.title));
byId("curves").append(...data.curves.map(chart));
startSearch();
addEventListener("popstate", followAddress);
addEventListener("pagehide", writeAddress);
document.addEventListener("click", (event) => event.target.closest("a") && writeAddress(), true);
followAddress();
