// Near copies: each dropped row beside the one kept for it, the most doubtful first.

function copiesView(view) {
  const { pairs, table, toDrop, file, rule, warnings } = rows.copies;
  const viewer = rowViewer("of its pair");
  const open = ({ id }) => go(view, { patch: id });
  const found = toDrop ? `${whole(toDrop)} of ${counted(rows.allPatches, ROW, ROWS)} are dropped, each ${rule}.` : `No ${ROW} has a near copy.`;
  const listed = remembered(async () => new Map((await unpackTable(table)).map((row) => [row.patch, row])));
  const verdict = note();
  let cards;

  function verdictOf(row, all) {
    if (row.keep) return `${row.name}: kept`;
    const match = row.leak ? `row ${row.match} of the other collection` : (all.get(row.match)?.name ?? `${ROW} ${row.match}`);
    return `${row.name}: dropped for ${match}${row.distance === null ? "" : `, ${brief(row.distance)} away`}`;
  }

  function pairRow({ rows: [dropped, kept], match, distance }) {
    const other = kept ? rowCard(kept, () => open(kept), "kept for it") : small(`It leaks from row ${match} of the other collection.`);
    return element("div", { class: "group" }, element("h4", {}, distance === null ? "" : `${brief(distance)} apart`), rowCard(dropped, () => open(dropped), "dropped"), other);
  }

  function build() {
    cards = list("groups", "Near copies", pairs.map(pairRow));
    const which = toDrop > 0 && `Here are ${firstOf(pairs.length, toDrop)} pairs, the farthest apart first.`;
    const isWhole = table.length === rows.copies.rows;
    const save = async () => saveTable("copies.csv", ["patch", "name", "group", "keep", "match", "distance"], await unpackTable(table));
    const saving = isWhole ? plainButton("Save the list", "Save the list", save) : small(`Only ${whole(table.length)} verdicts are in this report.`);
    const remarks = warnings.length > 0 && element("div", { class: "card remarks" }, warnings.map((text) => element("p", {}, text)));
    const bar = element("div", { class: "bar" }, heading("Near copies", file), toDrop > 0 && saving);
    return [pane("gallery", bar, note(found, which), remarks, verdict, cards), pairs.length > 0 && viewer.node];
  }

  async function show(place, isCurrent) {
    const all = await listed();
    const pair = pairs.find((each) => each.rows.some(({ id }) => id === place.patch));
    const asked = pair ? all.get(place.patch) : lookUp([...all.values()], place.patch, `near copy in ${ROW}`, (row) => row.patch);
    verdict.textContent = asked ? `${verdictOf(asked, all)}.${pair ? "" : " This report holds no picture of it."}` : "";
    const both = (pair ?? pairs[0])?.rows ?? [];
    const row = both.find(({ id }) => id === place.patch) ?? both[0];
    press(cards, (item) => item === row, true);
    return row && viewer.showRow(row, both, open, isCurrent);
  }

  async function entries() {
    const all = await listed();
    const groups = new Map([...all.values()].filter((row) => !row.keep).map((row) => [row.group, row.patch]));
    return [
      ...[...all.values()].map((row) => ({ text: verdictOf(row, all), number: row.patch, file: row.name, place: { patch: row.patch } })),
      ...[...groups].map(([group, patch]) => ({ text: `Group ${group}`, number: group, place: { patch } })),
    ];
  }

  const cover = () => ({ picture: rowsCover(pairs.flatMap((pair) => pair.rows)), text: found });
  return Object.assign(view, { layout: "two", build, show, cover, entries });
}

listedRows.push(...rows.copies.pairs.flatMap((pair) => pair.rows));
addRowsView("copies", "Near copies", copiesView);
