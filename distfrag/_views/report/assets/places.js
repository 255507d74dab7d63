// The address says what is shown, as in #motifs?motif=3&image=7. So Back, reloading and links all work.
//
// A method's script ends with `addResultViews` or `addRowsView`. Its maker gets a view that has a `name` and a `title`,
// and gives it a `layout` (a class of style.css), `build()`, which returns its panes, `show(place, isCurrent)`, which
// brings them up to the place's parameters, and `cover()` for the first screen. search.js says what it may add.

const views = [];
let isInPlace = false;

/** What is shown. The viewer's `zoom` is in the address too, but is kept from the views' own parameters. */
const here = { view: undefined, place: {}, zoom: undefined, isFollowed: false };

/** Add `make(result, view)` for each result of a kind. */
function addResultViews(kind, title, make) {
  const results = data.results.filter((result) => result.kind === kind);
  results.forEach((result, i) => {
    views.push(make(result, { name: i ? `${kind}-${i + 1}` : kind, title: results.length > 1 ? `${title} (${result.store})` : title }));
  });
}

function addressOf(name, place = {}) {
  const query = new URLSearchParams(Object.entries(place).filter(([, value]) => value !== undefined));
  return `#${name}${String(query) && `?${query}`}`;
}

function placeAt(address) {
  const [name, query] = address.slice(1).split("?");
  const parameters = [...new URLSearchParams(query)].filter(([, text]) => text !== "");
  const { zoom, ...place } = Object.fromEntries(parameters.map(([key, text]) => [key, Number.isFinite(+text) ? +text : text]));
  return { view: views.find((view) => view.name === name) ?? views[0], place, zoom, isFollowed: true };
}

/** Run something whose moves do not each become a step for Back, as those of sliders and arrow keys. */
function inPlace(action) {
  isInPlace = true;
  action();
  isInPlace = false;
}

/** Browsers refuse a flood of changes to the address, so those in place are written a few times a second. */
const unwritten = { address: undefined, timer: undefined };

function writeAddress() {
  clearTimeout(unwritten.timer);
  if (unwritten.address) history.replaceState(null, "", unwritten.address);
  unwritten.address = unwritten.timer = undefined;
}

function writeSoon(address) {
  unwritten.address = address;
  unwritten.timer ??= setTimeout(writeAddress, 350);
}

function go(view, place = {}) {
  const address = addressOf(view.name, place);
  if (isInPlace) {
    writeSoon(address);
  } else {
    writeAddress();
    if (addressOf(here.view.name, here.place) !== address) history.pushState(null, "", address);
  }
  return showPlace({ view, place, zoom: undefined, isFollowed: false });
}

function noteZoom(zoom) {
  const address = addressOf(here.view.name, { ...here.place, zoom });
  here.zoom = zoom;
  here.view.tab.href = address;
  if (address !== (unwritten.address ?? location.hash)) writeSoon(address);
}

const linkTo = (view, place, ...children) => element("a", { href: addressOf(view.name, place) }, ...children);

/** Return the item that has an id. If one was asked for and is not there, say so. */
function lookUp(items, wanted, noun, idOf = (item) => item.id) {
  if (wanted === undefined) return undefined;
  const item = items.find((each) => idOf(each) === wanted);
  if (item === undefined) Object.assign(byId("notice"), { hidden: false, textContent: `This file holds no ${noun} ${wanted}.` });
  return item;
}

let shownTurn = 0;

/** Pictures unpack in the background, so a later call may overtake this one. `isCurrent` tells a view of that. */
async function showPlace(asked) {
  const { view, place } = Object.assign(here, asked);
  const turn = ++shownTurn;
  document.body.setAttribute("aria-busy", true);
  byId("notice").hidden = true;
  view.node ??= byId("views").appendChild(element("section", { id: view.name, class: view.layout }, view.build()));
  for (const each of views) {
    if (each.node) each.node.hidden = each !== view;
    each.tab.setAttribute("aria-current", each === view);
  }
  view.tab.href = addressOf(view.name, place);
  view.tab.scrollIntoView({ block: "nearest", inline: "nearest" });
  await view.show?.(place, () => turn === shownTurn);
  if (turn === shownTurn) document.body.setAttribute("aria-busy", false);
}

function followAddress() {
  unwritten.address = undefined;
  showPlace(placeAt(location.hash));
}
