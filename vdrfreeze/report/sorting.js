// Makes each table's headers sort it. The page is complete without this script.
const collator = new Intl.Collator("en", { numeric: true });

function numberIn(cell) {
  return parseFloat(cell.dataset.number ?? cell.textContent.replace(/[,<]/g, ""));
}

function sort(header) {
  const table = header.closest("table");
  const isText = header.classList.contains("text");
  const ascending = header.getAttribute("aria-sort") !== "ascending";
  const sign = ascending ? 1 : -1;
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
    if (isText) return sign * collator.compare(a.textContent, b.textContent);
    const [x, y] = [a, b].map(numberIn);
    // A cell that has no number comes last, either way.
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
  });
  table.tBodies[0].append(...rows);
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

for (const header of document.querySelectorAll("thead th")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  header.addEventListener("click", () => sort(header));
}
