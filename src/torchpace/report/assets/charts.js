// Bar and line charts, drawn by Plotly.

// Plotly reads some HTML in labels.
const asText = (label) => label.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

// Its script takes a moment to start, so it waits until the verdict is on the screen.
async function plotly() {
  if (!window.Plotly) await new Promise((resolve) => setTimeout(resolve, 30));
  if (!window.Plotly) document.head.append(el("script", byId("plotly").textContent));
  return window.Plotly;
}

function valueAxis(panel) {
  const largest = panel.series.flatMap((each) => each.values).reduce((a, b) => Math.max(a, b), 0);
  const [size, name] = panel.unit === "share" ? [0.01, "%"] : scaleFor(largest, panel.unit);
  return {
    scaled: (values) => values.map((value) => (value === null ? null : value / size)),
    axis: { ticksuffix: ` ${name}`, rangemode: "tozero", hoverformat: ",.4~r", tickformat: ",~r", nticks: 6 },
  };
}

function chartCard(panel, height, traces, layout) {
  const plot = el(".plot", { style: `height: ${height}px` });
  const axis = { gridcolor: styleOf("line"), zerolinecolor: styleOf("line"), automargin: true };
  const element = el("section.card", heading(panel.title, panel.note), plot);
  // The reader may have moved on while Plotly started.
  const draw = async () => (await plotly()) && plot.isConnected && Plotly.newPlot(plot, traces, {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: styleOf("sans"), size: 12, color: styleOf("quiet") },
    hoverlabel: { bgcolor: styleOf("card"), bordercolor: styleOf("line"), font: { color: styleOf("text") } },
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
    showlegend: traces.length > 1,
    margin: { l: 10, r: 10, t: 10, b: 10, pad: 6 },
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true });
  return { element, draw };
}

function barChart(panel) {
  const { scaled, axis } = valueAxis(panel);
  const count = panel.categories.length;
  const [along, across] = panel.horizontal ? ["y", "x"] : ["x", "y"];
  // Plotly would merge the bars of categories with equal names.
  const seen = new Map();
  const labels = panel.categories.map((name) => {
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return asText(seen.get(name) > 1 ? `${name} (${seen.get(name)})` : name);
  });
  const traces = panel.series.map((series, position) => ({
    type: "bar",
    name: asText(series.name),
    orientation: panel.horizontal ? "h" : "v",
    marker: { color: colorOf(series.name, position) },
    [along]: labels,
    [across]: scaled(series.values),
  }));
  return chartCard(panel, panel.horizontal ? Math.min(80 + 26 * count, 900) : 240, traces, {
    barmode: "stack",
    bargap: panel.horizontal || count > 12 ? 0.25 : 0.55,
    hovermode: `${along} unified`,
    [`${along}axis`]: { type: "category", showgrid: false, autorange: !panel.horizontal || "reversed" },
    [`${across}axis`]: { ...axis, fixedrange: true },
  });
}

function lineChart(panel) {
  const { scaled, axis } = valueAxis(panel);
  const traces = panel.series.map((series, position) => ({
    type: "scatter",
    mode: series.x.length < 40 ? "lines+markers" : "lines",
    name: asText(series.name),
    x: series.x,
    y: scaled(series.values),
    fill: position === 0 ? "tozeroy" : "none",
    fillcolor: `${colorOf(series.name, position)}22`,
    line: { color: colorOf(series.name, position), width: 1.5, shape: panel.stepped ? "hv" : "linear" },
  }));
  return chartCard(panel, 250, traces, {
    hovermode: "x unified",
    xaxis: { title: { text: asText(panel.x_title), standoff: 4 }, showgrid: false, zeroline: false },
    yaxis: { ...axis, fixedrange: true },
  });
}
