// One metric at a time: a box for each site, and a point for each scan, which opens it.
(() => {
  const links = new Map(study.rows.map((row) => [row.name, row.link]));
  addEventListener("pointchosen", ({ detail }) => {
    const link = links.get([detail.customdata].flat()[0]);
    if (link) location.href = link;
  });

  const select = document.querySelector("#metric");
  if (!select) return;
  const SYMBOLS = { accept: "circle", unjudged: "circle", review: "diamond", exclude: "x" };
  const FIRST_SHOWN = ["motion_score", "cjv"];
  const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const places = new Map(study.sites.map((site, place) => [site, place]));
  const jitter = (row) => 0.5 * ((((row.rank + 1) * 0.618034) % 1) - 0.5);

  function draw() {
    const metric = study.metrics.find((each) => each.name === select.value);
    const rows = study.rows.filter((row) => metric.values[row.rank] !== null);
    const values = (chosen) => chosen.map((row) => metric.values[row.rank]);
    const boxes = {
      type: "box", orientation: "h", x: values(rows), y: rows.map((row) => places.get(row.site)), width: 0.7,
      boxpoints: false, hoverinfo: "skip", showlegend: false,
      line: { width: 1, color: "#8b93a5" }, fillcolor: "rgba(139, 147, 165, 0.12)",
    };
    const points = Object.entries(SYMBOLS).map(([outcome, symbol]) => {
      const chosen = rows.filter((row) => row.outcome === outcome);
      return {
        type: "scatter", mode: "markers", name: outcome,
        x: values(chosen), y: chosen.map((row) => places.get(row.site) + jitter(row)),
        customdata: chosen.map((row) => row.name), text: chosen.map((row) => escaped(row.name)),
        hovertemplate: "%{text}<br>%{x:.4g}<extra></extra>",
        marker: { symbol, size: study.rows.length > 500 ? 5 : 9, opacity: 0.8, color: Charts.colour(`${outcome === "unjudged" ? "none" : outcome}-fill`) },
      };
    });
    const chart = document.querySelector("#distribution");
    const longest = chart.clientWidth < 600 ? 12 : 32;
    const label = (site) => escaped(site.length > longest ? `${site.slice(0, longest - 1)}…` : site);
    chart.style.height = `${Math.max(240, 110 + 38 * study.sites.length)}px`;
    document.querySelector("#meaning").textContent = metric.meaning;
    Charts.draw(chart, {
      data: [boxes, ...points],
      layout: {
        margin: { l: 16, t: 36 },
        legend: { itemsizing: "constant", orientation: "h", x: 0, y: 1, yanchor: "bottom" },
        xaxis: { title: { text: escaped(metric.name + (metric.unit && ` (${metric.unit})`)) }, zeroline: false },
        yaxis: { tickvals: [...places.values()], ticktext: study.sites.map(label), range: [places.size - 0.5, -0.5], showgrid: false, zeroline: false, showticklabels: places.size > 1 },
      },
    });
  }

  document.querySelectorAll("#metric-pager button").forEach((button, index) =>
    button.addEventListener("click", () => {
      select.selectedIndex = (select.selectedIndex + (index ? 1 : select.length - 1)) % select.length;
      draw();
    }),
  );
  select.value = FIRST_SHOWN.find((name) => study.metrics.some((each) => each.name === name)) ?? select.value;
  select.addEventListener("change", draw);
  draw();
})();
