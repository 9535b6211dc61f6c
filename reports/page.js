// Everything from the run reaches the document as text nodes, never as markup.
(() => {
  "use strict";

  const EAGER_CHARTS = 60;
  const PAGE = 100;
  const PHONE = 440;
  const byId = (id) => document.getElementById(id);

  function element(tag, children = [], className = "") {
    const node = document.createElement(tag);
    if (className) node.className = className;
    node.append(...[children].flat());
    return node;
  }

  // On a phone, a narrower plot with its legend below keeps the text at a size that can be read.
  function fit(spec, room) {
    if (room >= PHONE || !spec.width || spec.width > 1.1 * PHONE) return spec;
    const wrap = (lines) => [lines ?? []].flat().flatMap((line) => line.match(/\S.{0,56}(?=\s|$)|\S+/g) ?? []);
    return {
      ...spec,
      width: Math.min(spec.width, Math.max(room - 80, 200)),
      title: { ...spec.title, subtitle: wrap(spec.title.subtitle) },
      config: { ...spec.config, legend: { ...spec.config.legend, orient: "bottom", columns: 3 } },
    };
  }

  // The first charts are drawn one by one after loading, the rest as they come into view.
  function drawCharts() {
    const specs = JSON.parse(byId("chart-data").textContent);
    const holders = [...document.querySelectorAll(".chart")];
    const started = new Set();
    async function draw(holder) {
      if (started.has(holder)) return;
      started.add(holder);
      const name = holder.dataset.chart;
      const actions = { export: true, source: false, compiled: false, editor: false };
      try {
        await vegaEmbed(holder, fit(specs[name], holder.clientWidth), { renderer: "svg", actions, downloadFileName: name, scaleFactor: 3 });
        holder.classList.add("drawn");
      } catch (error) {
        holder.textContent = `This chart could not be drawn: ${error.message}`;
        console.error(error);
      }
    }
    const watcher = new IntersectionObserver(
      (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => draw(entry.target)),
      { rootMargin: "400px" },
    );
    holders.forEach((holder) => watcher.observe(holder));
    (async () => {
      for (const holder of holders.slice(0, EAGER_CHARTS)) {
        await draw(holder);
        await new Promise((resume) => setTimeout(resume));
      }
    })();
  }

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
    if (item.cause) parts.push(element("p", item.cause, item.status));
    for (const note of item.notes ?? []) parts.push(element("p", note));
    if (item.output) add("Output", element("pre", item.output));
    if (item.metrics) {
      const rows = item.metrics.map(([label, value, samples, source]) => [texts[label], value, samples, texts[source]]);
      add("Metrics", grid(["Metric", "Value", "Samples", "Source"], rows));
    }
    if (item.kernels) {
      const rows = item.kernels.map(([short, full, ...figures]) => [
        Object.assign(element("span", texts[short]), { title: texts[full] }),
        ...figures,
      ]);
      add("Kernels", grid(["Kernel", "Calls", "Mean", "Min", "Max", "Grid / block"], rows));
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

  function listCases() {
    const { columns, cases, texts, total } = JSON.parse(byId("case-data").textContent);
    const { tHead: head, tBodies: [body] } = byId("case-table");
    const titles = columns.map((column) => column.title.toLowerCase());
    const collator = new Intl.Collator("en", { numeric: true });
    let order = cases;
    let matching = cases;

    function row(item) {
      const cells = item.cells.map((text, index) =>
        element("td", text, columns[index].numeric ? "figure" : columns[index].title === "Status" ? item.status : ""),
      );
      const line = element("tr", cells, "case");
      line.tabIndex = 0;
      line.ariaExpanded = "false";
      const toggle = () => {
        const open = line.ariaExpanded === "true";
        line.ariaExpanded = String(!open);
        if (open) return line.nextSibling.remove();
        const holder = Object.assign(element("td", details(item, texts)), { colSpan: columns.length });
        line.after(element("tr", holder, "details"));
      };
      line.addEventListener("click", toggle);
      line.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
      return line;
    }

    function showMore() {
      const shown = body.querySelectorAll(".case").length;
      body.append(...matching.slice(shown, shown + PAGE).map(row));
      byId("more").hidden = shown + PAGE >= matching.length;
    }

    // `name=value` matches one column exactly; any other word may be anywhere in a case.
    function test(word) {
      const [name, ...value] = word.split("=");
      const column = value.length ? titles.indexOf(name) : -1;
      if (column >= 0) return (item) => item.cells[column].toLowerCase() === value.join("=");
      return (item) => (item.words ??= [item.id, ...item.cells, item.cause ?? ""].join(" ").toLowerCase()).includes(word);
    }

    function refresh() {
      const tests = byId("filter").value.toLowerCase().split(/,?\s+/).filter(Boolean).map(test);
      const status = byId("status").value;
      matching = order.filter((item) => (!status || item.status === status) && tests.every((passes) => passes(item)));
      const number = (count) => count.toLocaleString("en");
      const rest = total > cases.length ? ` listed; cases.csv has all ${number(total)}` : "";
      byId("count").textContent = `${number(matching.length)} of ${number(cases.length)} cases${rest}`;
      body.replaceChildren();
      showMore();
    }

    function sort(header, index) {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of head.querySelectorAll("th")) other.removeAttribute("aria-sort");
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      order = [...order].sort(({ keys: { [index]: a } }, { keys: { [index]: b } }) => {
        // A case without a value goes last in either direction.
        if (a === null || b === null) return (a === null) - (b === null);
        return sign * (columns[index].numeric ? a - b : collator.compare(a, b));
      });
      refresh();
    }

    head.append(
      element(
        "tr",
        columns.map((column, index) => {
          const header = element("th", element("button", column.title), column.numeric && index ? "figure" : "");
          header.title = (column.origins ?? []).join("\n");
          if (column.caveat) header.append(element("small", column.caveat));
          header.addEventListener("click", () => sort(header, index));
          return header;
        }),
      ),
    );
    byId("filter").addEventListener("input", refresh);
    byId("status").addEventListener("change", refresh);
    byId("more").addEventListener("click", showMore);
    refresh();
  }

  listCases();
  drawCharts();
})();
