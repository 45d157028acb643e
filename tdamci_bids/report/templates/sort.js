const isNumber = (text) => text !== "" && !Number.isNaN(Number(text));
for (const header of document.querySelectorAll("table.sortable th")) {
  header.addEventListener("click", () => {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of header.parentElement.cells) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = header.closest("table").tBodies[0];
    const text = (row) => row.cells[header.cellIndex].textContent;
    const order = (a, b) =>
      isNumber(b) - isNumber(a) ||
      sign * (isNumber(a) ? a - b : a.localeCompare(b, "en", { numeric: true }));
    body.append(...[...body.rows].sort((a, b) => order(text(a), text(b))));
  });
}
