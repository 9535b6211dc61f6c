// The charts: their theme, legends that choose a series, tooltips and downloads.
(() => {
  const EAGER_CHARTS = 60;
  const PHONE = 440;
  const TAP_REACH = 30;
  const dark = matchMedia("screen and (prefers-color-scheme: dark)");
  const DARK_COLORS = { "#1f2328": "#e6edf3", "#59636e": "#9da7b3", "#e6e8eb": "#30363d", "#333333": "#c9d1d9", "#0072b2": "#2f8fe0" };
  const specs = dataOf("chart-data");
  const chosen = new Map();
  const started = new Set();

  const isData = (key) => key === "datasets" || key === "values";

  // A copy of a chart in the page's theme, with only the chosen series.
  function prepared(name) {
    const copy = (value, key) => {
      if (isData(key) && Array.isArray(value)) {
        return value.filter((row) => !chosen.has(name) || row?.series === undefined || row.series === chosen.get(name));
      }
      if (Array.isArray(value)) return value.map((each) => copy(each));
      if (value && typeof value === "object") {
        return Object.fromEntries(Object.entries(value).map(([inner, each]) => [inner, copy(each, key === "datasets" ? "values" : inner)]));
      }
      return (dark.matches && Object.hasOwn(DARK_COLORS, value) && DARK_COLORS[value]) || value;
    };
    const spec = copy(specs[name]);
    spec.config.background = dark.matches ? "#161b22" : "white";
    return spec;
  }

  // On a phone, a narrower plot with its legend below keeps the text at a size that can be read.
  function fit(spec, room) {
    if (room >= PHONE || !spec.width || spec.width > 1.1 * PHONE) return spec;
    const wrap = (lines, length) => [lines ?? []].flat().flatMap((line) => line.match(new RegExp(`\\S.{0,${length}}(?=\\s|$)|\\S+`, "g")) ?? []);
    return {
      ...spec,
      width: Math.min(spec.width, Math.max(room - 80, 200)),
      title: { ...spec.title, text: wrap(spec.title.text, 34), subtitle: wrap(spec.title.subtitle, 56) },
      config: { ...spec.config, legend: { ...spec.config.legend, orient: "bottom", columns: 2 } },
    };
  }

  function csvOf(name) {
    const spec = prepared(name);
    const rows = Object.values(spec.datasets ?? {}).flat().concat(spec.data?.values ?? []).filter((row) => "series" in row);
    const columns = Object.entries(spec.usermeta.columns).filter(([field]) => rows.some((row) => field in row));
    return csvText([columns.map(([, title]) => title), ...rows.map((row) => columns.map(([field]) => row[field]))]);
  }

  const tooltip = Object.assign(element("dl"), { id: "tooltip", hidden: true });
  document.body.append(tooltip);

  function showTooltip(event, values) {
    tooltip.hidden = !values;
    if (!values) return;
    tooltip.replaceChildren(...Object.entries(values).flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
    const { clientWidth, clientHeight } = document.documentElement;
    tooltip.style.left = "0";
    const below = event.clientY + 14 + tooltip.offsetHeight < clientHeight;
    tooltip.style.left = `${Math.max(Math.min(event.clientX + 12, clientWidth - tooltip.offsetWidth - 8), 8)}px`;
    tooltip.style.top = `${Math.max(below ? event.clientY + 14 : event.clientY - tooltip.offsetHeight - 14, 8)}px`;
  }

  // A finger is wider than a marker, so a tap takes the nearest one.
  function nearestValues(holder, { clientX: x, clientY: y }) {
    let best = { distance: TAP_REACH };
    for (const mark of holder.querySelectorAll(".role-mark:is(.mark-symbol, .mark-rect) path")) {
      const box = mark.getBoundingClientRect();
      const distance = Math.hypot(Math.max(box.left - x, x - box.right, 0), Math.max(box.top - y, y - box.bottom, 0));
      if (distance < best.distance && mark.__data__?.tooltip) best = { distance, values: mark.__data__.tooltip };
    }
    return best.values;
  }

  const legendEntries = (holder) => holder.querySelectorAll(".role-legend-symbol path, .role-legend-label text");
  const seriesOf = (entry) => entry.__data__?.datum?.value;

  function onClick(holder, event) {
    const name = holder.dataset.chart;
    const series = [...legendEntries(holder)].includes(event.target) ? seriesOf(event.target) : undefined;
    if (!specs[name].usermeta.series.includes(series)) return showTooltip(event, nearestValues(holder, event));
    if (chosen.get(name) === series) chosen.delete(name);
    else chosen.set(name, series);
    draw(holder);
  }

  async function draw(holder) {
    started.add(holder);
    const name = holder.dataset.chart;
    const options = {
      renderer: "svg",
      actions: { export: true, source: false, compiled: false, editor: false },
      downloadFileName: name,
      scaleFactor: 3,
      tooltip: (_, event, item, values) => !event?.sourceCapabilities?.firesTouchEvents && showTooltip(event, values),
    };
    try {
      holder.style.minHeight = holder.embedded ? `${holder.offsetHeight}px` : "";
      holder.embedded?.finalize();
      holder.embedded = await vegaEmbed(holder, fit(prepared(name), holder.clientWidth), options);
      for (const entry of chosen.has(name) ? legendEntries(holder) : []) {
        const series = seriesOf(entry);
        if (series !== chosen.get(name) && specs[name].usermeta.series.includes(series)) entry.style.opacity = 0.3;
      }
      holder.append(downloadButton(name, () => csvOf(name)));
      holder.classList.add("drawn");
    } catch (error) {
      holder.textContent = `This chart could not be drawn: ${error.message}`;
      console.error(error);
    }
  }

  // The first charts are drawn one by one after loading, the rest as they come into view.
  const holders = [...document.querySelectorAll(".chart")];
  const drawOnce = (holder) => started.has(holder) || draw(holder);
  const watcher = new IntersectionObserver(
    (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => drawOnce(entry.target)),
    { rootMargin: "400px" },
  );
  for (const holder of holders) {
    watcher.observe(holder);
    holder.addEventListener("click", (event) => onClick(holder, event));
  }
  dark.addEventListener("change", () => started.forEach(draw));
  addEventListener("scroll", () => (tooltip.hidden = true));
  addEventListener("click", () => (tooltip.hidden = true), { capture: true });
  (async () => {
    for (const holder of holders.slice(0, EAGER_CHARTS)) {
      await drawOnce(holder);
      await new Promise((resume) => setTimeout(resume));
    }
  })();
})();
