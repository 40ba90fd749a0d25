// Tables that sort and search. Only the rows that are shown are made.

const FIRST_ROWS = 12;
const MORE_ROWS = 200;

function cellOf(cell, isName, hasMeters) {
  const words = textOf(cell).trim();
  if (cell.href) return h("a", { href: cell.href }, words);
  if (cell.pick !== undefined) {
    const chosen = cell.pick === picked ? "picked" : "";
    return h(`span.name.pickable.${chosen}`, { ...picking(cell.pick, true), ...tipped(wholeOf(cell)) }, words);
  }
  const room = hasMeters && h("span.meter.absent");
  if (words === "-" || !words) return [h("span.none", {}, words && "–"), room];
  if (cell.tone) return h(`span.badge.${cell.tone}`, {}, words);
  if (isName) return name(cell);
  if (cell.share === undefined) return words.length > 48 ? h("span.prose", {}, words) : [words, room];
  const width = percent(Math.max(0, Math.min(cell.share, 1)));
  return [words, h("span.meter", {}, h("i", { style: { width } }))];
}

// What has no value comes last, whichever way the column is sorted.
function sorted(rows, column, sign) {
  const isNumeric = rows.some((row) => row[column].value !== undefined);
  const key = (row) => (isNumeric ? row[column].value : textOf(row[column]).replace(/^-$/, "") || undefined);
  const words = new Intl.Collator("en", { numeric: true }).compare;
  return [...rows].sort((a, b) => {
    const [x, y] = [key(a), key(b)];
    if (x === undefined || y === undefined) return (x === undefined) - (y === undefined);
    return sign * (isNumeric ? x - y : words(x, y));
  });
}

draw.Table = ({ title, heads, left, rows: all }) => {
  const first = all[0][0].href ? MORE_ROWS : FIRST_ROWS;
  const isLong = all.length > FIRST_ROWS + 6;
  // Figures of different units, such as a kernel's metrics, have no order.
  const sorts = (column) =>
    all.length > 1 && (column < left || all.some((row) => row[column].value !== undefined));
  const side = (column) => (column >= left ? "right" : column ? "left" : "first");
  const metered = heads.map((_, column) => all.some((row) => row[column].share !== undefined));
  const hasLongNames = all.some((row) => textOf(row[0]).length > 36 || wholeOf(row[0])?.length > 60);
  let [ordered, wanted, most] = [all, [], isLong ? first : all.length];
  const body = h("tbody");
  const foot = h("div.foot");

  function update() {
    const words = (row) => row.slice(0, left).map((c) => `${textOf(c)} ${wholeOf(c) ?? ""}`).join(" ");
    const matches = (text) => wanted.every((word) => text.includes(word));
    const rows = wanted.length ? ordered.filter((row) => matches(words(row).toLowerCase())) : ordered;
    const line = (row) => h("tr", {}, row.map((cell, at) => h(`td.${side(at)}`, {}, cellOf(cell, !at, metered[at]))));
    body.replaceChildren(...rows.slice(0, most).map(line));
    const more = () => ((most += MORE_ROWS), update());
    foot.replaceChildren();
    if (!isLong) return;
    fill(foot, {}, [
      `${figure(Math.min(most, rows.length))} of ${figure(rows.length)}${wanted.length ? " that match" : " rows"}`,
      rows.length > most && h("button", { onclick: more }, "Show more"),
    ]);
  }

  function sort(column) {
    const before = cells[column].getAttribute("aria-sort");
    const falls = before ? before === "ascending" : column >= left;
    for (const cell of cells) cell.removeAttribute("aria-sort");
    cells[column].setAttribute("aria-sort", falls ? "descending" : "ascending");
    ordered = sorted(all, column, falls ? -1 : 1);
    update();
  }

  function search(event) {
    wanted = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
    update();
  }

  const cells = heads.map((head, at) =>
    h(`th.${side(at)}`, { scope: "col" }, sorts(at) ? h("button", { onclick: () => sort(at) }, head) : head),
  );
  const box = isLong && h("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput: search });
  update();
  return h(
    "div.table",
    {},
    (title || box) && h("div.tools", {}, heading(title), box),
    h("div.scroll", {}, h(`table.${hasLongNames ? "long" : ""}`, {}, h("thead", {}, h("tr", {}, cells)), body)),
    foot,
  );
};
