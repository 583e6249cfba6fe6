"use strict";
// Rows reach the document a batch at a time, as they are scrolled to, so the size of the graph doesn't matter.
const BATCH = 100;
const STATUS = 3;

function nodeTable(section) {
  const find = (selector) => section.querySelector(selector);
  const [search, onlyFindings] = section.querySelectorAll("input");
  const body = find("tbody"), scroller = find(".scroll"), headers = [...section.querySelectorAll("th")];
  const number = (text) => (text === null ? null : Number(text));
  const rows = JSON.parse(find("script").textContent).map(([name, operator, status, ...figures], index) => ({
    cells: [index + 1, name, operator, status, ...figures.map(number)],
    text: `${name} ${operator} ${status}`.toLowerCase(),
  }));
  let matching = rows;

  function show(value, column) {
    if (value === null || column <= STATUS) return value;
    if (value === Infinity) return "∞";
    return value === 0 || (value >= 0.01 && value < 1000) ? value : value.toExponential(1);
  }

  function appendBatch() {
    for (const { cells } of matching.slice(body.rows.length, body.rows.length + BATCH)) {
      const row = body.insertRow();
      row.className = cells[STATUS];
      cells.forEach((value, column) => (row.insertCell().textContent = show(value, column)));
    }
  }

  function refresh() {
    const words = search.value.toLowerCase().split(/\s+/);
    matching = rows.filter(
      ({ cells, text }) => words.every((word) => text.includes(word)) && !(onlyFindings.checked && cells[STATUS] === "right"),
    );
    find("output").value = `${matching.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    body.replaceChildren();
    scroller.scrollTop = 0;
    appendBatch();
  }

  function sortBy(column) {
    const current = headers[column].getAttribute("aria-sort");
    const sign = (current ? current === "ascending" : column > STATUS) ? -1 : 1;
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const key = (row) => row.cells[column] ?? -1;
    rows.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))) || a.cells[0] - b.cells[0]);
    refresh();
  }

  find(".controls").addEventListener("input", refresh);
  headers.forEach((header, column) => header.addEventListener("click", () => sortBy(column)));
  scroller.addEventListener("scroll", () => {
    if (scroller.scrollTop + 2 * scroller.clientHeight > scroller.scrollHeight) appendBatch();
  });
  sortBy(rows.some(({ cells }) => cells[4] > 1) ? 4 : 0);
}

document.querySelectorAll(".nodes").forEach(nodeTable);
