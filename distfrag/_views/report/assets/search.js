// The search box: anything in this file, by its number or by part of its file's name or id.

const MOST_HITS = 40;

const everyEntry = remembered(() => views.flatMap((view) => (view.entries?.() ?? []).map((entry) => ({ ...entry, view }))));

/** "12" finds whatever has that number, and "motif 12" only the motif. Anything else is part of a name. */
function hitsFor(query) {
  const text = query.trim().toLowerCase();
  const [, noun, digits] = text.match(/^([a-z]*)\s*#?(\d[\d,]*)$/) ?? [];
  const isNumbered = (entry) => digits && entry.number === +digits.replaceAll(",", "") && entry.text.toLowerCase().startsWith(noun);
  const isNamed = (entry) => entry.file !== undefined && [entry.file, entry.text].some((name) => name.toLowerCase().includes(text));
  const numbered = everyEntry().filter(isNumbered);
  const named = noun && numbered.length ? [] : everyEntry().filter((entry) => !isNumbered(entry) && isNamed(entry) && (!digits || entry.file.toLowerCase().includes(text)));
  return [...new Map([...numbered, ...named].map((hit) => [addressOf(hit.view.name, hit.place), hit])).values()];
}

function startSearch() {
  const [form, query, box] = ["search", "query", "hits"].map(byId);
  const results = list("hits", "Results", [], false);
  const close = () => (box.hidden = true);
  const hitTile = ({ view, place, text }) => {
    const open = () => {
      close();
      view.tab.focus();
      go(view, place);
    };
    return tile(undefined, `${text}, in ${view.title}`, open, text, " ", small(view.title));
  };
  const update = () => {
    box.hidden = !query.value.trim();
    if (box.hidden) return;
    const hits = hitsFor(query.value);
    const more = hits.length > MOST_HITS && note(`And ${whole(hits.length - MOST_HITS)} more.`);
    const none = !hits.length && note("Nothing in this file has that number or name. It holds a sample; distfrag export writes everything.");
    refill(box, fillList(results, hits.slice(0, MOST_HITS).map(hitTile)), more, none);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    update();
    if (!box.hidden) results.querySelector("button")?.click();
  };
  const onkeydown = (event) => {
    if (event.key === "ArrowDown" && event.target === query) results.querySelector("button")?.focus();
    if (event.key === "Escape") (query.focus(), close());
  };
  filled(form, { onsubmit, onkeydown, oninput: update }, []);
  query.addEventListener("focus", update);
  for (const name of ["pointerdown", "focusin"]) document.addEventListener(name, ({ target }) => form.contains(target) || close());
}
