// A flame graph, callers above their callees. Clicking a frame fills the width with it.

function flameCard(panel) {
  const { names, depths, starts, widths } = panel;
  const height = (depths.reduce((a, b) => Math.max(a, b), 0) + 1) * ROW_HEIGHT;
  const canvas = el("canvas", { style: `height: ${height}px; cursor: pointer`, "aria-label": panel.title });
  const query = el("input", { type: "search", placeholder: "Search frames", oninput: draw });
  const chosen = el("p.quiet.chosen-frame", panel.note);
  const isDark = document.documentElement.dataset.theme === "dark";
  let [left, visible] = [0, 1];

  // "file.py(12): function" is easier to scan with the function first.
  const labelOf = (name) => name.replace(/^(?:.*[/\\])?(.+)\((\d+)\): (.*)/, "$3  $1:$2");

  function colorOfFrame(frame) {
    const name = names[frame];
    if (query.value) return styleOf(name.toLowerCase().includes(query.value.toLowerCase()) ? "yellow" : "line");
    const [hue, saturation] = panel.is_users[frame] ? [20, 85] : [212, 35];
    const shade = hashOf(name) % 4;
    return `hsl(${hue + 4 * shade} ${saturation}% ${isDark ? 28 + 3 * shade : 85 - 3 * shade}%)`;
  }

  function draw() {
    const context = freshContext(canvas);
    const scale = canvas.clientWidth / visible;
    const [characterWidth, textColor] = [context.measureText("m").width, styleOf("text")];
    names.forEach((name, frame) => {
      const x = Math.max((starts[frame] - left) * scale, 0);
      const width = Math.min((starts[frame] + widths[frame] - left) * scale, canvas.clientWidth) - x;
      if (width < 1) return;
      const y = depths[frame] * ROW_HEIGHT;
      context.fillStyle = colorOfFrame(frame);
      context.fillRect(x, y, width - 0.5, ROW_HEIGHT - 1);
      context.fillStyle = textColor;
      context.fillText(fitted(labelOf(name), width - 8, characterWidth), x + 4, y + ROW_HEIGHT / 2);
    });
  }

  function frameAt(event) {
    const position = left + (event.offsetX / canvas.clientWidth) * visible;
    const depth = Math.floor(event.offsetY / ROW_HEIGHT);
    return depths.findIndex((each, frame) =>
      each === depth && starts[frame] <= position && position < starts[frame] + widths[frame]);
  }

  function zoomTo(frame) {
    [left, visible] = frame < 0 ? [0, 1] : [starts[frame], widths[frame]];
    chosen.replaceChildren(...(frame < 0 ? [panel.note] : [`${percent(widths[frame])} in `, frameLink(names[frame])]));
    draw();
  }

  canvas.onclick = (event) => zoomTo(frameAt(event));
  canvas.onpointerleave = () => showTooltip(null);
  canvas.onpointermove = (event) => {
    const frame = frameAt(event);
    if (frame < 0) showTooltip(null);
    else showTooltip(event, el("b", percent(widths[frame])), " ", el("span.code", names[frame]));
  };
  new ResizeObserver(draw).observe(canvas);
  const toolbar = el(".toolbar", el("h2", panel.title), chosen, el(".spacer"), query, button("Fit", () => zoomTo(-1)));
  return { element: el("section.card", toolbar, el(".canvas", canvas)), draw };
}
