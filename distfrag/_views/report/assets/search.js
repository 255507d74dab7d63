// The search box: anything by its number, or by part of its file's name or id.
//
// A view's `entries()` gives, or promises, what it can show: each has a `text`, a `place`, and a `number`, a `file`
// or both. Its `totals` say how many of each noun there are, numbered from 0, in this file or not.

const MOST_HITS = 40;

const everyEntry = remembered(async () => {
  const ofView = async (view) => ((await view.entries?.()) ?? []).map((entry) => Object.assign(entry, { view }));
  return (await Promise.all(views.map(ofView))).flat();
});

function parseQuery(query) {
  const text = query.trim().toLowerCase().replaceAll("−", "-");
  const [, noun, digits] = text.match(/^([a-z]*)\s*#?(-?\d[\d,]*)$/) ?? [];
  // The page has names from their common folder only, so a whole path finds the name that it ends with.
  const names = (name) => name !== undefined && (name.toLowerCase().includes(text) || text.endsWith(`/${name.toLowerCase()}`));
  return { noun, number: digits && +digits.replaceAll(",", ""), names };
}

/** "12" finds whatever has that number, and "motif 12" only the motif. Anything else is part of a name. */
async function answer(asked) {
  const [{ noun, number, names }, entries] = [asked, await everyEntry()];
  const numbered = entries.filter((entry) => number !== undefined && entry.number === number && entry.text.toLowerCase().startsWith(noun));
  if (noun && numbered.length) return { hits: numbered, unshown: [] };
  const isNamed = ({ file, text }) => names(file) || (file !== undefined && number === undefined && names(text));
  const hits = [...new Set([...numbered, ...entries.filter(isNamed)])];
  return { hits, unshown: await unshownInputs(asked, hits) };
}

/** Say what is known of the inputs that have a name but no hit. */
async function unshownInputs({ names }, hits) {
  const shown = new Set(hits.map((hit) => hit.file));
  const ofTable = async (table) => (await unpackTable(table)).filter(({ name }) => names(name) && !shown.has(name)).map(({ name, reason }) => `${name} ${table.verdict} ${reason ?? ""}`);
  return [...new Set((await Promise.all(data.names.map(ofTable))).flat())];
}

function whyNothing({ noun, number }) {
  const total = Object.assign(Object.create(null), ...views.map((view) => view.totals))[noun];
  if (number >= 0 && number < total) return `${capitalised(noun)} ${number} exists, but is not in this file. distfrag export writes everything.`;
  if (total !== undefined) return `There is no ${noun} ${number}: ${total ? `the numbers run from 0 to ${total - 1}` : "there are none"}.`;
  const partial = data.names.find((table) => table.length < table.all);
  if (partial) return `Nothing in this file has that name. It holds only ${firstOf(partial.length, partial.all)} names.`;
  return number === undefined ? "No input has that name." : "No input has that name, and nothing in this file has that number.";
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
  const update = async () => {
    const typed = query.value;
    if (!typed.trim()) return close();
    const asked = parseQuery(typed);
    const { hits, unshown } = await answer(asked);
    if (typed !== query.value) return;
    const more = (items) => items.length > MOST_HITS && note(`And ${whole(items.length - MOST_HITS)} more.`);
    const none = !hits.length && !unshown.length && note(whyNothing(asked));
    fillList(results, hits.slice(0, MOST_HITS).map(hitTile));
    refill(box, results, more(hits), unshown.slice(0, MOST_HITS).map((text) => note(text)), more(unshown), none);
    box.hidden = !form.contains(document.activeElement);
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    document.body.setAttribute("aria-busy", true);
    await update();
    document.body.setAttribute("aria-busy", false);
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
