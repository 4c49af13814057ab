// Sorts tables, hides and highlights runs, and shows the value under the pointer. The page reads well without it.
"use strict";

const NEAR = 12; // in a chart's own units, of which it is 288 wide
const tip = document.getElementById("tip");
const hiddenRuns = new Set();

function sortBy(header) {
  const table = header.closest("table");
  const ascending = header.ariaSort !== "ascending";
  for (const other of header.parentElement.children) other.ariaSort = null;
  header.ariaSort = ascending ? "ascending" : "descending";
  const rows = [...table.tBodies[0].rows].sort((firstRow, secondRow) => {
    const first = firstRow.cells[header.cellIndex];
    const second = secondRow.cells[header.cellIndex];
    // Empty cells come last in either direction.
    if (!first.textContent || !second.textContent) return !first.textContent - !second.textContent;
    const areNumbers = first.dataset.value && second.dataset.value;
    const order = areNumbers
      ? first.dataset.value - second.dataset.value
      : first.textContent.localeCompare(second.textContent, "en", { numeric: true });
    return ascending ? order : -order;
  });
  table.tBodies[0].append(...rows);
}

// Dims the lines of all runs but one. With null, none is dimmed.
function highlight(run) {
  for (const line of document.querySelectorAll("svg [data-run]")) {
    line.classList.toggle("dimmed", run !== null && line.dataset.run !== run);
  }
}

function show(run, isShown) {
  if (isShown) hiddenRuns.delete(run);
  else hiddenRuns.add(run);
  for (const line of document.querySelectorAll("svg [data-run]")) {
    line.style.display = hiddenRuns.has(line.dataset.run) ? "none" : "";
  }
}

function nearestPoint(svg, lines, event) {
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  let nearest = null;
  for (const line of lines.filter((line) => !hiddenRuns.has(line.run))) {
    for (const [x, y, step, value] of line.points) {
      const distance = Math.hypot(x - pointer.x, y - pointer.y);
      if (distance < (nearest?.distance ?? NEAR)) nearest = { distance, line, step, value };
    }
  }
  return nearest;
}

function showTip(point, event) {
  tip.hidden = !point;
  highlight(point ? point.line.run : null);
  if (!point) return;
  tip.textContent = `${point.line.run}, ${point.line.split}, step ${point.step}: ${point.value}`;
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - 280)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

for (const header of document.querySelectorAll(".sortable thead th")) {
  header.addEventListener("click", () => sortBy(header));
}
for (const label of document.querySelectorAll(".legend label")) {
  label.addEventListener("change", (event) => show(label.dataset.run, event.target.checked));
  label.addEventListener("pointerenter", () => highlight(label.dataset.run));
  label.addEventListener("pointerleave", () => highlight(null));
}
for (const figure of document.querySelectorAll("figure.curves")) {
  const svg = figure.querySelector("svg");
  const lines = JSON.parse(figure.dataset.lines);
  svg.addEventListener("click", () => figure.classList.toggle("enlarged"));
  svg.addEventListener("pointermove", (event) => showTip(nearestPoint(svg, lines, event), event));
  svg.addEventListener("pointerleave", (event) => showTip(null, event));
}
