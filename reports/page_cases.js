// The list of cases. Its filter, order and open cases are in the address, so Back and shared links work.
(() => {
  const PAGE = 100;
  const { columns, cases, texts, total } = dataOf("case-data");
  const table = byId("case-table");
  const { tHead: head, tBodies: [body] } = table;
  const titles = columns.map((column) => column.title.toLowerCase());
  const collator = new Intl.Collator("en", { numeric: true });
  let view = new URLSearchParams();
  let matching = cases;
  let shown = 0;

  function grid(headers, rows) {
    const used = headers.map((_, column) => rows.some((row) => row[column] !== ""));
    const line = (tag, cells) =>
      element("tr", cells.filter((_, column) => used[column]).map((cell) => element(tag, cell)));
    return element("table", [
      element("thead", line("th", headers)),
      element("tbody", rows.map((row) => line("td", row))),
    ]);
  }

  function details(item, texts) {
    const parts = [element("p", `Case ${item.id}${item.params ? `: ${item.params}` : ""}`, "aside")];
    const add = (title, ...nodes) => parts.push(element("h4", title), ...nodes);
    if (item.cause) parts.push(element("p", sentence(item.cause), item.status));
    for (const [text, lines] of item.findings ?? []) {
      parts.push(element("p", sentence(text)));
      for (const [place, code] of lines) parts.push(element("p", place, "aside"), ...(code ? [element("pre", code)] : []));
    }
    for (const note of item.notes ?? []) parts.push(element("p", sentence(note)));
    if (item.repeat) add("To measure it again", element("pre", item.repeat));
    if (item.output) add("Output", element("pre", item.output));
    if (item.metrics) {
      const rows = item.metrics.map(([label, value, samples, source]) => [texts[label], value, samples, texts[source] && sentence(texts[source])]);
      add("Metrics", grid(["Metric", "Value", "Samples", "Source"], rows));
    }
    if (item.kernels) {
      const rows = item.kernels.map(([short, full, ...figures]) => [
        Object.assign(element("span", texts[short]), { title: texts[full] }),
        ...figures,
      ]);
      add("Where the time goes", grid(["Kernel", "Share", "Calls", "Mean", "Min", "Max", "Grid / block"], rows));
    }
    if (item.passes) {
      add("Commands");
      for (const [name, status, commands, cause, output] of item.passes) {
        parts.push(element("p", `${name}: ${status}${cause ? ` (${cause})` : ""}`, "aside"));
        parts.push(...[commands, output].filter(Boolean).map((text) => element("pre", text)));
      }
    }
    return element("div", parts);
  }

  // Typing replaces the last entry of the browser's history, and anything else adds one.
  function remember({ replace = false } = {}) {
    for (const [name, value] of [...view]) if (!value) view.delete(name);
    history[replace ? "replaceState" : "pushState"](null, "", `#${view}`);
  }

  function setOpen(line, item, open) {
    line.ariaExpanded = String(open);
    if (!open) return line.nextSibling.remove();
    const holder = Object.assign(element("td", details(item, texts)), { colSpan: columns.length });
    line.after(element("tr", holder, "details"));
    fitTables([...holder.querySelectorAll("table")]);
  }

  function row(item) {
    const cells = item.cells.map((text, index) => {
      const { numeric, title } = columns[index];
      return element("td", title === "Cause" && text ? sentence(text) : text, numeric ? "figure" : title === "Status" ? item.status : "");
    });
    const line = Object.assign(element("tr", cells, "case"), { tabIndex: 0, ariaExpanded: "false" });
    const toggle = () => {
      const open = line.ariaExpanded !== "true";
      setOpen(line, item, open);
      const others = view.getAll("case").filter((id) => id !== item.id);
      view.delete("case");
      view.delete("at");
      for (const id of open ? [...others, item.id] : others) view.append("case", id);
      remember();
    };
    line.addEventListener("click", toggle);
    line.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
    return line;
  }

  function showUpTo(count) {
    const open = new Set(view.getAll("case"));
    const added = matching.slice(shown, count).map((item) => [body.appendChild(row(item)), item]);
    shown += added.length;
    byId("more").hidden = shown >= matching.length;
    fitTables([table]);
    for (const [line, item] of added) if (open.has(item.id)) setOpen(line, item, true);
  }

  // `name=value` matches one column exactly; any other word may be anywhere in a case.
  function test(word) {
    const [name, ...value] = word.split("=");
    const column = value.length ? titles.indexOf(name) : -1;
    if (column >= 0) return (item) => item.cells[column].toLowerCase() === value.join("=");
    return (item) => (item.words ??= [item.id, ...item.cells, item.cause ?? ""].join(" ").toLowerCase()).includes(word);
  }

  function sorted(items) {
    const index = columns.findIndex((column) => column.title === view.get("sort"));
    const sign = view.has("descending") ? -1 : 1;
    head.querySelectorAll("th").forEach((header, at) => (header.ariaSort = at !== index ? null : sign > 0 ? "ascending" : "descending"));
    if (index < 0) return items;
    return items.sort(({ keys: { [index]: a } }, { keys: { [index]: b } }) => {
      // A case without a value goes last in either direction.
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * (columns[index].numeric ? a - b : collator.compare(a, b));
    });
  }

  function refresh() {
    const tests = (view.get("filter") ?? "").toLowerCase().split(/,?\s+/).filter(Boolean).map(test);
    const status = view.get("status");
    if (status) tests.push((item) => (status === "not-ok" ? item.status !== "ok" : item.status === status));
    matching = sorted(cases.filter((item) => tests.every((passes) => passes(item))));
    const number = (count) => count.toLocaleString("en");
    const rest = total > cases.length ? ` listed; cases.csv has all ${number(total)}` : "";
    byId("count").textContent = `${number(matching.length)} of ${number(cases.length)} cases${rest}`;
    body.replaceChildren();
    shown = 0;
    const open = new Set(view.getAll("case"));
    showUpTo(Math.max(PAGE, matching.findLastIndex((item) => open.has(item.id)) + 1));
  }

  function change(values, options) {
    view.delete("at");
    for (const [name, value] of Object.entries(values)) view.set(name, value);
    remember(options);
    refresh();
  }

  function readAddress() {
    const address = location.hash.slice(1);
    view = new URLSearchParams(address.includes("=") ? address : address && { at: address });
    byId("filter").value = view.get("filter") ?? "";
    byId("status").value = view.get("status") ?? "";
    refresh();
  }

  const headers = columns.map((column, index) => {
    const header = element("th", element("button", column.title), column.numeric && index ? "figure" : "");
    header.title = (column.origins ?? []).join("\n");
    if (column.caveat) header.append(element("small", column.caveat));
    header.addEventListener("click", () => change({ sort: column.title, descending: header.ariaSort === "ascending" ? "1" : "" }));
    return header;
  });
  head.append(element("tr", headers));
  byId("filter").addEventListener("input", ({ target }) => change({ filter: target.value }, { replace: view.has("filter") && !view.has("case") }));
  byId("status").addEventListener("change", ({ target }) => change({ status: target.value }));
  byId("more").addEventListener("click", () => showUpTo(shown + PAGE));
  byId("count").after(
    downloadButton("cases", () => {
      const header = columns.map(({ title, caveat }) => (caveat ? `${title} [${caveat}]` : title));
      return csvText([header, ...matching.map((item) => item.keys)]);
    }),
  );
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      view.set("at", link.hash.slice(1));
      remember();
      byId(view.get("at")).scrollIntoView();
    });
  }
  addEventListener("popstate", readAddress);
  addEventListener("beforeprint", () => showUpTo(Infinity));
  matchMedia("print").addEventListener("change", ({ matches }) => matches && showUpTo(Infinity));

  readAddress();
  if (view.size) (byId(view.get("at")) ?? body.querySelector(".details")?.previousSibling ?? byId("cases")).scrollIntoView();
})();
