// The table and the contact sheet. Both show one page at a time, so that a large study opens at once.
const study = JSON.parse(document.querySelector("#study").textContent);
study.rows.forEach((row, rank) => (row.rank = rank)); // they come worst first

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Calls `show` with the items of the current page. Returns the function that sets the items.
function paged(pager, size, show) {
  const [back, forward] = pager.querySelectorAll("button");
  let items = [];
  let start = 0;
  function turnTo(first) {
    start = first;
    const end = Math.min(start + size, items.length);
    pager.firstElementChild.textContent = end ? `${start + 1}–${end} of ${items.length.toLocaleString("en")}` : "No scan matches";
    back.disabled = start === 0;
    forward.disabled = end === items.length;
    back.hidden = forward.hidden = items.length <= size;
    show(items.slice(start, end));
  }
  back.addEventListener("click", () => turnTo(start - size));
  forward.addEventListener("click", () => turnTo(start + size));
  return (all) => {
    items = all;
    turnTo(0);
  };
}

(() => {
  const table = document.querySelector("#table");
  const filters = document.querySelector("#filters");
  const tiles = document.querySelectorAll(".count");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const link = (row, properties, ...children) => element("a", { ...properties, ...(row.link && { href: row.link }) }, ...children);
  const flags = (row) => row.flags.map((flag) => element("code", {}, flag));

  const columns = [
    { key: "name", label: "Scan", cell: (row) => [link(row, {}, row.name)] },
    { key: "rank", label: "Verdict", cell: (row) => [element("span", { className: `pill ${row.outcome}`, title: row.decided_by ?? "" }, row.outcome)] },
    { key: "quality", label: "Quality", kind: "number", cell: (row) => [row.quality.toFixed(1)] },
    { key: "p_exclude", label: "P(exclude)", kind: "number", cell: (row) => [`${Math.round(100 * row.p_exclude)}%`] },
    { key: "motion", label: "Motion", kind: "number", cell: (row) => [row.motion.toFixed(2)] },
    { key: "site", label: "Site", cell: (row) => [row.site] },
    { key: "reasons", label: "Flags and reasons", kind: "wide", cell: (row) => [element("div", { title: row.reasons }, ...flags(row), row.reasons)] },
  ].filter(({ key }) => (key === "site" ? study.sites.length > 1 : study.rows.some((row) => row[key] !== null)));
  let order = { key: "rank", sign: 1 };

  const views = [
    paged(document.querySelector("#table-pager"), 100, (rows) => {
      const cells = (row) => columns.map(({ key, kind = "", cell }) => element("td", { className: kind }, ...(row[key] === null ? ["–"] : cell(row))));
      table.tBodies[0].replaceChildren(...rows.map((row) => element("tr", {}, ...cells(row))));
      table.parentElement.scrollTop = 0;
    }),
  ];
  const sheet = document.querySelector("#sheet");
  if (sheet) {
    const picture = (row) => element("span", {}, row.thumbnail ? element("img", { loading: "lazy", alt: "", src: row.thumbnail }) : "");
    const thumb = (row) => link(row, { className: `thumb ${row.outcome}`, title: `${row.name}: ${row.outcome}` }, picture(row), row.label);
    views.push(paged(document.querySelector("#sheet-pager"), 48, (rows) => sheet.replaceChildren(...rows.map(thumb))));
  }

  function compare(one, other) {
    const [a, b] = [one[order.key], other[order.key]];
    if (a === null || b === null) return (a === null) - (b === null); // missing values go last either way
    return order.sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  }

  function update() {
    const { text, outcome, site, flag } = Object.fromEntries(new FormData(filters));
    const plain = (words) => words.normalize().toLowerCase();
    const words = plain(text).split(/\s+/);
    const rows = study.rows.filter((row) => {
      row.searched ??= plain([row.name, row.site, row.outcome, row.reasons, ...row.flags].join(" "));
      const chosen = (!outcome || row.outcome === outcome) && (!site || row.site === site) && (!flag || row.flags.includes(flag));
      return chosen && words.every((word) => row.searched.includes(word));
    });
    rows.sort(compare);
    views.forEach((setItems) => setItems(rows));
    tiles.forEach((tile) => tile.setAttribute("aria-pressed", tile.value === outcome));
    for (const { key, heading } of columns) {
      heading.setAttribute("aria-sort", key !== order.key ? "none" : order.sign > 0 ? "ascending" : "descending");
    }
  }

  for (const column of columns) {
    column.heading = element("th", { className: column.kind ?? "" }, element("button", { type: "button" }, column.label));
    column.heading.addEventListener("click", () => {
      order = { key: column.key, sign: order.key === column.key ? -order.sign : 1 };
      update();
    });
    table.tHead.rows[0].append(column.heading);
  }
  for (const tile of tiles) {
    tile.addEventListener("click", () => {
      filters.outcome.value = filters.outcome.value === tile.value ? "" : tile.value;
      update();
    });
  }
  filters.addEventListener("input", update);
  filters.addEventListener("submit", (event) => event.preventDefault());
  update();
})();
