// Searches and sorts all of a table's rows, and draws them as it is scrolled. A cell is a text, or
// a text with the number that it sorts by or the whole text that it abbreviates.
function liveTable(figure, rows) {
  const { element } = stallmap;
  const [BATCH, LEAST_SEARCHED] = [200, 11];
  const [scroller, body] = [".scroll", "tbody"].map((part) => figure.querySelector(part));
  const headers = [...figure.querySelectorAll("th")];
  const numeric = headers.map((header) => header.classList.contains("n"));
  const shownOf = (cell) => (Array.isArray(cell) ? cell[0] : cell);
  const extraOf = (cell, type) => (Array.isArray(cell) && typeof cell[1] === type ? cell[1] : null);
  const query = element("input", { type: "search", placeholder: "Search", ariaLabel: `Search ${figure.firstElementChild.textContent}` });
  const status = element("span", { role: "status" });
  const more = element("button", { type: "button", className: "link", onclick: () => extend(BATCH) }, "Show more.");
  const atFirst = Math.max(body.rows.length, 20);
  let [sorted, listed, named] = [rows, rows, null];

  function cellOf(cell, column) {
    const [text, whole] = [shownOf(cell), extraOf(cell, "string")];
    const made = element("td", { className: numeric[column] ? "n" : text.length > 24 ? "long" : "short" }, text);
    if (whole) {
      const toggle = element("button", { type: "button", className: "link unfold", ariaExpanded: "false", title: "Show it whole" }, "more");
      toggle.onclick = () => {
        const open = made.querySelector("code");
        if (open) open.remove(); else made.append(element("code", {}, whole));
        Object.assign(toggle, { ariaExpanded: String(!open), textContent: open ? "more" : "less" });
      };
      made.append(" ", toggle);
    }
    return made;
  }

  function extend(count) {
    const next = listed.slice(body.rows.length, body.rows.length + count);
    body.append(...next.map((row) => element("tr", { className: row === named ? "named" : "" }, ...row.map(cellOf))));
    more.hidden = body.rows.length === listed.length;
  }

  function list() {
    const words = query.value.toLowerCase().split(/\s+/).filter(Boolean);
    const textOf = (row) => (row.text ??= row.map((cell) => `${shownOf(cell)} ${extraOf(cell, "string") ?? ""}`).join(" ").toLowerCase());
    listed = sorted.filter((row) => words.every((word) => textOf(row).includes(word)));
    const [some, all] = [listed, rows].map(({ length }) => length.toLocaleString("en"));
    status.textContent = words.length ? `${some} of ${all} rows match. ` : `${all} rows. `;
    body.replaceChildren();
    extend(atFirst);
  }

  function sortBy(header, column) {
    const descending = header.ariaSort ? header.ariaSort === "ascending" : numeric[column];
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = descending ? "descending" : "ascending";
    const { compare } = new Intl.Collator(undefined, { numeric: true });
    sorted = [...sorted].sort(({ [column]: a }, { [column]: b }) => {
      const [x, y] = [a, b].map((cell) => extraOf(cell, "number"));
      if ((x === null) !== (y === null)) return x === null ? 1 : -1;
      return (descending ? -1 : 1) * (x === null ? compare(shownOf(a), shownOf(b)) : x - y);
    });
    list();
    scroller.scrollTop = 0;
  }

  /** Marks the row that a finding speaks of, and scrolls to it. */
  function point(place) {
    [named, query.value] = [rows[place], ""];
    list();
    const at = listed.indexOf(named);
    extend(Math.max(0, at + 10 - body.rows.length));
    if (at >= 0) scroller.scrollTop = body.rows[at].offsetTop - scroller.clientHeight / 2;
  }

  headers.forEach((header, column) => header.addEventListener("click", () => sortBy(header, column)));
  query.oninput = list;
  scroller.onscroll = () => {
    if (scroller.scrollTop + 2 * scroller.clientHeight > scroller.scrollHeight) extend(BATCH);
  };
  if (rows.length >= LEAST_SEARCHED) {
    figure.firstElementChild.append(query);
    figure.lastElementChild.prepend(status, more, " ");
  }
  list();
  return { point };
}
