// A review: each dropped image beside the one kept for it, the flawed ones, and the list to save.

function reviewView(result, view) {
  const { counts, pictures } = result;
  const RULES = {
    copy: `An image is a copy if ${percent(result.cover)} of it or more lies inside a better one, and their aligned pixels agree but for size, tone, compression, a caption or a border. The better is the more complete, then the larger, then the less damaged. The most doubtful pairs come first.`,
    leak: "An image leaks if it and one of the other collection are copies, either way round. The most doubtful pairs come first.",
    blank: "These have almost no contrast, beside the rest of the collection.",
    blurred: "Even the sharpest part of these is far softer than is usual in the collection.",
    dark: "Even the brightest part of these is far darker than is usual in the collection.",
    bright: "These are washed out or mostly white, as few others of the collection are.",
    unreadable: "These could not be read.",
    kept: "These have no problem.",
  };
  const TITLES = { copy: "Copies", leak: "Leaks", kept: "Kept" };
  const titleOf = (kind) => TITLES[kind] ?? capitalised(kind);
  const countOf = (kind) => counts[kind] ?? result.all - Object.values(counts).reduce((a, b) => a + b);
  const kinds = Object.keys(RULES).filter((kind) => countOf(kind) > 0);
  const kindOf = (row) => row.problem || "kept";
  const isWhole = result.table.length === result.all;
  const everyRow = () => unpackTable(result.table);
  const rowsOf = remembered(async (kind) => (await everyRow()).filter((row) => kindOf(row) === kind).sort((a, b) => a.similarity - b.similarity));
  const paged = (file, page) => (page > 0 ? `${file}, page ${page}` : file);
  const nameOf = (row) => paged(row.file, row.page);
  const matchOf = (row) => paged(row.match, row.match_page);
  const pictureOf = (image) => pictures[image] && element("img", { class: "thumbnail", src: pictures[image].uri, alt: "" });
  const open = (row) => go(view, { image: row.image });

  function verdictOf(row) {
    if (row.match) return `${row.problem === "leak" ? "leaks from" : "a copy of"} ${matchOf(row)}`;
    if (row.problem === "unreadable") return `unreadable: ${result.reasons[row.file] ?? "see the summary"}`;
    return row.problem || "kept";
  }

  function rowTile(row) {
    const shown = row.match ? element("span", { class: "pair" }, pictureOf(row.image), pictureOf(row.match_image)) : pictureOf(row.image);
    const remark = row.match ? `similarity ${row.similarity.toFixed(2)}` : !pictures[row.image] && verdictOf(row);
    const changed = row.keep === Boolean(row.problem) && element("b", {}, row.keep ? " Kept by you." : " Dropped by you.");
    return tile(row, `${nameOf(row)}: ${verdictOf(row)}`, () => open(row), shown, nameLabel(nameOf(row)), small(remark, changed));
  }

  const tabs = list("kinds", "Verdicts", kinds.map((kind) => tile(kind, titleOf(kind), () => go(view, { kind }), `${titleOf(kind)} `, small(whole(countOf(kind))))));
  const gallery = list("pictures double", "Images");
  const pager = new Pager(gallery, rowTile, open);
  const [rule, detail] = [note(), pane("judged")];

  function figure(image, title, name) {
    const size = pictures[image] ? `${compact(pictures[image].pixels)} pixels` : "This report holds no picture of it.";
    return element("figure", {}, heading(title, size), nameLabel(name), pictureOf(image));
  }

  async function showRow(row) {
    if (!row) return refill(detail);
    const flip = () => {
      row.keep = !row.keep;
      pager.items = undefined;
      go(view, here.place);
    };
    const mates = row.group < 0 ? [] : (await everyRow()).filter((other) => other.group === row.group && other !== row);
    const links = mates.slice(0, 40).map((other) => element("li", {}, linkTo(view, { image: other.image }, nameOf(other)), ` ${other.keep ? "kept" : "dropped"}`));
    const button = row.problem !== "unreadable" && plainButton(row.keep ? "Drop it" : "Keep it", row.keep ? "Drop it" : "Keep it", flip);
    refill(
      detail,
      element("div", { class: "bar" }, element("p", {}, `${capitalised(verdictOf(row))}${row.match ? `, with similarity ${row.similarity}` : ""}.`), button),
      element("div", { class: "beside" }, figure(row.image, row.keep ? "Kept" : "Dropped", nameOf(row)), row.match && figure(row.match_image, row.problem === "leak" ? "In the other collection" : "Kept for it", matchOf(row))),
      mates.length > 0 && [element("h4", {}, `Group ${row.group} also holds ${firstOf(links.length, mates.length)}`), element("ul", { class: "files" }, links)],
    );
  }

  function build() {
    const save = async () => saveTable("review.csv", result.columns, (await everyRow()).toSorted((a, b) => a.image - b.image));
    const saving = isWhole
      ? `Put the saved list in the folder ${result.folder}, and give it to any command as its input.`
      : `This report holds ${whole(result.table.length)} of ${whole(result.all)} rows. distfrag export review writes them all.`;
    const bar = element("div", { class: "bar" }, note(saving), element("span", { class: "pager" }, isWhole && plainButton("Save the list", "Save the list", save), pager.node));
    const warnings = result.warnings.length > 0 && element("div", { class: "card remarks" }, result.warnings.map((text) => element("p", {}, text)));
    return [pane("gallery", tabs, rule, warnings, bar, gallery), detail];
  }

  async function show(place, isCurrent) {
    const asked = lookUp(await everyRow(), place.image, "image", (row) => row.image);
    const kind = asked ? kindOf(asked) : kinds.includes(place.kind) ? place.kind : kinds[0];
    const some = await rowsOf(kind);
    if (!isCurrent()) return;
    rule.textContent = RULES[kind];
    press(tabs, (item) => item === kind);
    pager.show(some, asked ?? some[0]);
    await showRow(asked ?? some[0]);
  }

  async function entries() {
    const all = await everyRow();
    const firsts = new Map(all.filter((row) => row.match).map((row) => [row.group, row]));
    return [
      ...all.map((row) => ({ text: `${nameOf(row)}: ${verdictOf(row)}`, file: row.file, place: { image: row.image } })),
      ...[...firsts].map(([group, row]) => ({ text: `Group ${group}`, number: group, place: { image: row.image } })),
    ];
  }

  const cover = () => ({
    picture: element("div", { class: "mosaic four" }, result.first.map(pictureOf)),
    text: `${kinds.map((kind) => `${titleOf(kind)}: ${whole(countOf(kind))}`).join(". ")}.`,
  });
  return Object.assign(view, { layout: "two", build, show, cover, entries });
}

addResultViews("review", "Review", reviewView);
