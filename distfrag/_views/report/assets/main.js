// The first screen, and the start. The methods' scripts have added their views by now.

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

if (data.rows) addSampleView();
if (views.length > 1) views.unshift(foundView([...views]));
views.push({ name: "summary", title: "Summary", node: byId("summary") });
for (const view of views) view.tab = byId("tabs").appendChild(linkTo(view, {}, view.title));
byId("curves").append(...data.curves.map(chart));
startSearch();
addEventListener("popstate", followAddress);
addEventListener("pagehide", writeAddress);
document.addEventListener("click", (event) => event.target.closest("a") && writeAddress(), true);
followAddress();
