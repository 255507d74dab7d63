// Tables with a row for every input: unpacking them, showing them a page at a time, and saving them.

async function inflated(text) {
  const packed = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Response(packed).body.pipeThrough(new DecompressionStream("deflate")));
}

/** Return the rows of what `table_entry` made, each as an object. */
const unpackTable = remembered(async (table) => {
  const columns = Object.entries(await (await inflated(table.columns)).json());
  return Array.from({ length: table.length }, (_, i) => Object.fromEntries(columns.map(([name, values]) => [name, values[i]])));
});

/** A spreadsheet would run text that starts like a formula, so such text gets an apostrophe. */
function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${value.replace(/^[\s]*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
}

/** Hand the user a CSV file with these columns of some rows. */
function saveTable(fileName, columns, items) {
  const lines = [columns, ...items.map((item) => columns.map((name) => csvCell(item[name])))];
  const href = URL.createObjectURL(new Blob(lines.map((cells) => `${cells}\n`), { type: "text/csv" }));
  element("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** Fills a list with the page of tiles that holds the chosen item. Its `node` has the buttons that turn pages. */
class Pager {
  constructor(list, tileOf, onchoose, length = 60) {
    const turn = (pages) => () => {
      const item = this.items[this.start + pages * length];
      if (item !== undefined) onchoose(item);
    };
    this.buttons = [plainButton("‹", "Previous page", turn(-1)), plainButton("›", "Next page", turn(1))];
    this.place = small();
    this.node = element("span", { class: "pager" }, this.buttons[0], this.place, this.buttons[1]);
    Object.assign(this, { list, tileOf, length });
  }

  show(items, chosen) {
    const at = Math.max(0, items.indexOf(chosen));
    const [start, stop] = [0, this.length].map((more) => Math.min(items.length, at - (at % this.length) + more));
    if (items !== this.items || start !== this.start) fillList(this.list, items.slice(start, stop).map(this.tileOf));
    Object.assign(this, { items, start });
    this.node.hidden = items.length <= this.length;
    this.place.textContent = `${whole(start + 1)}–${whole(stop)} of ${whole(items.length)}`;
    [start === 0, stop === items.length].forEach((isEnd, i) => this.buttons[i].setAttribute("aria-disabled", isEnd));
    press(this.list, (item) => item === chosen, true);
  }
}
