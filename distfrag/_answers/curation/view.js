// Near copies: their groups side by side.

function copiesView(view) {
  const { groups, toDrop, file } = rows.copies;
  const members = groups.flatMap((group) => group.members);
  const viewer = rowViewer("of its group");
  const open = ({ id }) => go(view, { patch: id });
  const found = groups.length
    ? `${counted(rows.copies.rows, ROW, ROWS)} of ${whole(rows.allPatches)} have a near copy, and ${whole(toDrop)} can be dropped.`
    : `No ${ROW} has a near copy.`;
  let cards;

  function groupRow({ id, size, members: some }) {
    const card = (row) => rowCard(row, () => open(row), row.keep ? "kept" : `a copy${row.apart === null ? "" : `, ${brief(row.apart)} away`}`);
    const title = element("h4", {}, `Group ${id}: ${counted(size, ROW, ROWS)}${size > some.length ? `, the first ${some.length}` : ""}`);
    return element("div", { class: "group" }, title, some.map(card));
  }

  function build() {
    cards = list("groups", "Near copies", groups.map(groupRow));
    const which = members.length < rows.copies.rows && "Here are the largest groups, and some of the others.";
    return [pane("gallery", heading("Near copies", file), note(found, which), cards), groups.length > 0 && viewer.node];
  }

  function show(place, isCurrent) {
    const row = lookUp(members, place.patch, `near copy in ${ROW}`) ?? members[0];
    press(cards, (item) => item === row, true);
    return row && viewer.showRow(row, groups.find((group) => group.members.includes(row)).members, open, isCurrent);
  }

  const cover = () => ({ picture: rowsCover(groups.flatMap((group) => group.members.slice(0, 2))), text: found });
  return Object.assign(view, { layout: "two", build, show, cover, entries: () => rowEntries(members, ({ id }) => ({ patch: id })) });
}

listedRows.push(...rows.copies.groups.flatMap((group) => group.members));
addRowsView("copies", "Near copies", copiesView);
