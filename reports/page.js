// Shared by the page's scripts, and its tables. Everything from the run reaches the document as text, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const dataOf = (id) => JSON.parse(byId(id).textContent);

function element(tag, children = [], className = "") {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...[children].flat());
  return node;
}

// Our messages put keys and commands in backticks.
const sentence = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", part) : part));

// A spreadsheet would run text that starts like a formula.
function csvText(rows) {
  const cell = (value) => {
    const text = String(value ?? "");
    const safe = typeof value === "string" && /^([\t\r\n]|\s*[=+\-@＝＋－＠])/.test(text) && isNaN(text) ? `'${text}` : text;
    return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  return rows.map((row) => `${row.map(cell).join(",")}\n`).join("");
}

function downloadButton(name, makeText) {
  const button = Object.assign(element("button", "CSV", "download"), { type: "button", title: "Download this as CSV" });
  button.addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([makeText()], { type: "text/csv" }));
    Object.assign(element("a"), { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  return button;
}

const narrow = matchMedia("screen and (max-width: 860px)");

// On a narrow screen, a table that does not fit gets a block for each row.
function fitTables(tables = [...document.querySelectorAll("table")]) {
  tables.forEach((table) => table.classList.remove("stacked"));
  const wide = tables.filter((table) => narrow.matches && (table.closest(".details") || table.offsetWidth > table.parentElement.clientWidth + 1));
  for (const table of wide) {
    const labels = [...table.tHead.rows[0].cells].map((cell) => [...cell.childNodes].map((node) => node.textContent).join(", "));
    for (const row of table.tBodies[0].rows) {
      if (row.cells.length === labels.length) [...row.cells].forEach((cell, index) => (cell.dataset.label = labels[index]));
    }
    table.classList.add("stacked");
  }
}

for (const holder of document.querySelectorAll("[data-table]")) {
  holder.prepend(downloadButton(holder.dataset.table, () => dataOf("table-data")[holder.dataset.table]));
}
fitTables([...document.querySelectorAll("[data-table] table")]);
let fittedWidth = innerWidth;
addEventListener("resize", () => fittedWidth !== innerWidth && ((fittedWidth = innerWidth), fitTables()));
