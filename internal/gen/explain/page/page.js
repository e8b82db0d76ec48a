"use strict";

function followLanes(entry) {
  const slider = entry.querySelector(".picker input");
  const address = entry.querySelector(".picker samp"), hint = address.textContent;
  const hold = (lane, text = hint) => {
    address.textContent = text;
    slider.value = entry.querySelector(".picker output").value = lane;
    for (const cell of entry.querySelectorAll(".lanes td")) {
      cell.classList.toggle("held", cell.textContent.trim() === lane);
    }
  };
  slider.addEventListener("input", () => hold(slider.value));
  entry.querySelector(".grids").addEventListener("pointerover", ({ target: cell }) => {
    if (!cell.dataset.at) return;
    const { row, column, origin } = cell.closest("figure").dataset;
    const first = Number(cell.closest("table").rows[0].cells[cell.cellIndex].textContent);
    const [byte, bit] = cell.dataset.at.split(".");
    hold(cell.textContent.trim(),
      `${row} ${cell.parentNode.rowIndex - 1}, ${column}s ${first}–${first + 3}: from bit ${bit} of byte ${byte} of the ${origin}`);
  });
  hold(slider.value);
}

const literal = (text) => text.replace(/[^\w\s]/g, (c) => "\\" + c);

// An op has its own name up to CUDA C++, where only its indented uses count, and its mnemonic from there on.
function opPattern({ op, ptx }, stage) {
  if (stage === "ir") return new RegExp("(?<=(?:= |^ +))" + op + "\\b", "gm");
  if (stage === "cuda") return new RegExp("(?<=^ +.*)\\b" + op + "(?=[(<])", "gm");
  return new RegExp(literal(ptx) + "(?![\\w.:])", "g");
}

// Shows the match of that number in each stage of a kernel. A pattern may be null.
function show(kernel, patternOf, number) {
  const found = new Highlight(), current = new Highlight();
  for (const pane of kernel.querySelectorAll(".panes figure:has(pre)")) {
    const pre = pane.querySelector("pre"), text = pre.firstChild.firstChild;
    const pattern = patternOf(pane.dataset.stage);
    const ranges = Array.from(pattern ? text.data.matchAll(pattern) : [], (match) => {
      const range = new Range();
      range.setStart(text, match.index);
      range.setEnd(text, match.index + match[0].length);
      return range;
    });
    const index = number % ranges.length;
    pane.querySelector("output").value = !pattern ? "" : ranges.length ? `${index + 1} of ${ranges.length}` : "none";
    ranges.forEach((range, i) => (i === index ? current : found).add(range));
    if (ranges.length) {
      const match = ranges[index].getBoundingClientRect(), box = pre.getBoundingClientRect();
      const left = match.left - box.left + pre.scrollLeft;
      pre.scrollTo(left < 0.75 * box.width ? 0 : left - box.width / 3, pre.scrollTop + match.top - box.top - box.height / 3);
    }
  }
  CSS.highlights.set("found", found).set("current", current);
}

function followStages(kernel) {
  for (const pre of kernel.querySelectorAll("pre")) {
    pre.firstChild.normalize();
    pre.dataset.lines = pre.textContent.trimEnd().split("\n").map((_, i) => i + 1).join("\n");
  }
  for (const button of kernel.querySelectorAll("figcaption button")) {
    button.addEventListener("click", () => button.setAttribute("aria-pressed", button.closest("figure").classList.toggle("wide")));
  }
  const ops = kernel.querySelectorAll(".finder button"), search = kernel.querySelector(".finder input");
  let last, number;
  const step = (source, patternOf) => {
    number = source === last ? number + 1 : 0;
    last = source;
    ops.forEach((op) => op.setAttribute("aria-pressed", op === source));
    show(kernel, patternOf, number);
  };
  ops.forEach((op) => op.addEventListener("click", () => step(op, (stage) => opPattern(op.dataset, stage))));
  search?.addEventListener("keydown", ({ key }) => {
    if (key === "Enter") step(search.value, () => (search.value ? new RegExp(literal(search.value), "gi") : null));
  });
}

// A section is prepared when it is first opened, as a page may have hundreds.
for (const details of document.querySelectorAll("details")) {
  const prepare = () => (details.matches(".entry") ? followLanes : followStages)(details);
  if (details.open) prepare();
  else details.addEventListener("toggle", prepare, { once: true });
}

const reveal = (hash) => document.getElementById(hash.slice(1))?.closest("details")?.setAttribute("open", "");
addEventListener("click", ({ target }) => target.hash && reveal(target.hash));
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
