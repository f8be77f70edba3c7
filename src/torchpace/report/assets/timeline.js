// The timeline's controls: zoom, pan, search and the details of a span.

const DETAIL_TITLES = {
  shapes: "Input shapes", types: "Input types", stack: "Call stack", grid: "Grid", block: "Block",
  registers: "Registers", shared_bytes: "Shared memory, bytes", blocks_per_sm: "Blocks per SM",
  occupancy_percent: "Occupancy, %", copied_bytes: "Bytes", collective: "Collective",
  elements: "Elements", dtype: "Type", group: "Process group",
};

class TimelineCard {
  constructor(panel, spans) {
    this.spans = spans;
    this.canvas = new TimelineCanvas(spans);
    this.found = [];
    this.query = el("input", {
      type: "search",
      placeholder: "Search spans",
      "aria-label": "Search spans",
      oninput: () => this.search(),
      onkeydown: (event) => event.key === "Enter" && this.visit(event.shiftKey ? -1 : 1),
    });
    this.tally = el("span.quiet.tally");
    this.details = el(".chosen");
    const omitted = `The ${figure(spans.left_out)} spans under ${format(spans.shortest_us, "us")} are not drawn.`;
    this.element = el("section.card.timeline",
      el(".toolbar", this.query, button("‹", () => this.visit(-1)), button("›", () => this.visit(1)),
        this.tally, el(".spacer"), el("span.quiet", spans.left_out > 0 && omitted),
        button("−", () => this.zoom(2)), button("+", () => this.zoom(0.5)), button("Fit", () => this.zoom(1e18))),
      el(".canvas", this.canvas.element),
      this.details,
      el("p.quiet", "For ", el("a", { href: "https://ui.perfetto.dev", target: "_blank", rel: "noreferrer" }, "Perfetto"),
        ", open the raw trace there: ", el("a.code", { href: panel.file_uri, download: "" }, panel.file)));
    this.listen(this.canvas.element);
    this.choose(-1);
  }

  draw(query) {
    this.canvas.draw();
    new ResizeObserver(() => this.canvas.redraw()).observe(this.canvas.element);
    if (!query) return;
    this.query.value = query;
    this.search();
    this.visit(1);
  }

  listen(element) {
    const { canvas, spans } = this;
    let drag = null;
    element.onpointerdown = (event) => {
      element.setPointerCapture(event.pointerId);
      drag = { x: event.clientX, y: event.clientY, distance: 0 };
    };
    element.onpointermove = (event) => {
      const { span } = drag ? {} : canvas.at(event.offsetX, event.offsetY);
      if (span === undefined) showTooltip(null);
      else showTooltip(event, el("b", this.durationOf(span)), " ", el("span.code", spans.nameOf(span).slice(0, 300)));
      if (!drag) return;
      const [right, down] = [event.clientX - drag.x, event.clientY - drag.y];
      drag = { x: event.clientX, y: event.clientY, distance: drag.distance + Math.hypot(right, down) };
      this.pan(-right, -down);
    };
    element.onpointerup = (event) => {
      if (drag?.distance < 4) this.click(canvas.at(event.offsetX, event.offsetY));
      drag = null;
    };
    element.onpointerleave = () => showTooltip(null);
    element.ondblclick = () => canvas.chosen >= 0 && this.focus(canvas.chosen);
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const lines = event.deltaMode ? 30 : 1;
      if (event.shiftKey) this.pan(0, (event.deltaY || event.deltaX) * lines);
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX * lines, 0);
      else this.zoom(Math.exp(event.deltaY * lines * (event.ctrlKey ? 0.01 : 0.0025)), event.offsetX);
    }, { passive: false });
    const keys = {
      w: () => this.zoom(0.7), s: () => this.zoom(1 / 0.7), a: () => this.pan(-120, 0),
      d: () => this.pan(120, 0), ArrowUp: () => this.pan(0, -60), ArrowDown: () => this.pan(0, 60),
    };
    element.onkeydown = (event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      keys[event.key]();
    };
  }

  durationOf(span) {
    return format(Math.round((this.spans.end[span] - this.spans.start[span]) * 1000) / 1000, "us");
  }

  pan(right, down) {
    this.canvas.setRange(this.canvas.timeAt(right), this.canvas.length);
    this.canvas.scroll += down;
    this.canvas.redraw();
  }

  zoom(factor, x = this.canvas.width / 2) {
    const { canvas } = this;
    const fixed = canvas.timeAt(x);
    canvas.setRange(canvas.start, canvas.length * factor);
    canvas.setRange(fixed - (x / canvas.width) * canvas.length, canvas.length);
    canvas.redraw();
  }

  click({ track, span = -1 }) {
    if (track) track.is_open = !track.is_open;
    this.canvas.layOut();
    this.choose(track ? this.canvas.chosen : span);
  }

  focus(span) {
    const { canvas, spans } = this;
    const length = Math.max(spans.end[span] - spans.start[span], 2);
    spans.trackOf(span).is_open = true;
    canvas.layOut();
    canvas.setRange(spans.start[span] - length, 3 * length);
    const y = canvas.yOf(span);
    if (y < canvas.tracksTop || y > canvas.height - ROW_HEIGHT) canvas.scroll += y - canvas.height / 2;
    this.choose(span);
  }

  search() {
    const text = this.query.value;
    const { isMatch, found } = text ? this.spans.search(text) : { isMatch: null, found: [] };
    this.canvas.isMatch = isMatch;
    this.found = found;
    this.visited = null;
    this.tally.textContent = text ? `${figure(found.length)} found` : "";
    this.canvas.redraw();
  }

  visit(direction) {
    const count = this.found.length;
    if (!count) return;
    this.visited = ((this.visited ?? (direction > 0 ? -1 : 0)) + direction + count) % count;
    this.tally.textContent = `${figure(this.visited + 1)} of ${figure(count)}`;
    this.focus(this.found[this.visited]);
  }

  choose(span) {
    const { canvas, spans } = this;
    canvas.chosen = span;
    canvas.links = span < 0 ? [] : spans.linksOf(span);
    canvas.redraw();
    const help = "Scroll or W and S to zoom. Drag, or A and D, to pan. Click a span for its details and launches, or a track to fold it.";
    this.details.replaceChildren(span < 0 ? el("p.quiet", help) : this.describe(span));
  }

  describe(span) {
    const { spans, canvas: { links } } = this;
    const jump = (other) => el("a.jump", { href: "#", onclick: () => (this.focus(other), false) }, spans.nameOf(other));
    const shown = (key, value) => key === "stack"
      ? value.split(";").map((frame) => el("div", frameLink(frame)))
      : [value].flat().join(" x ");
    const pairs = [
      ["Name", frameLink(spans.nameOf(span))],
      ["Time", `${this.durationOf(span)}, from ${format(spans.start[span], "us")} (${spans.kinds[spans.kind[span]]})`],
    ];
    if (spans.launch[span] >= 0) pairs.push(["Launched by", jump(spans.launch[span])]);
    else if (links.length) pairs.push(["Launched", links.slice(0, 4).map(([, work]) => jump(work))]);
    for (const [key, value] of Object.entries(spans.details[spans.detail[span]])) {
      pairs.push([DETAIL_TITLES[key], shown(key, value)]);
    }
    return facts(pairs);
  }
}
