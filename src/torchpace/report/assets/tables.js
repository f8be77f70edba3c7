// Tables that sort, filter, open a row in full, and save as CSV.

const ROWS_AT_A_TIME = 100;

class TableCard {
  constructor(tables) {
    this.tables = tables;
    this.filter = el("input", {
      type: "search", placeholder: "Filter", "aria-label": "Filter", oninput: () => this.refresh(),
    });
    this.tabs = tables.map((table) =>
      el("button", { type: "button", role: "tab", onclick: () => this.show(table) }, table.title));
    this.body = el(".scroll");
    this.foot = el(".toolbar.foot");
    const title = tables.length > 1 ? el(".tabs", { role: "tablist" }, this.tabs) : el("h2", tables[0].title);
    const toolbar = el(".toolbar", title, el(".spacer"), this.filter, button("CSV", () => this.save()));
    this.element = el("section.card", toolbar, this.body, this.foot);
    this.show(tables[0]);
  }

  show(table) {
    this.table = table;
    this.sort = null;
    this.tabs.forEach((tab, i) => tab.setAttribute("aria-selected", this.tables[i] === table));
    const all = table.columns.map((column, at) => ({
      ...column,
      at,
      isText: table.rows.some((row) => typeof row[at] === "string"),
      isLong: table.rows.some((row) => row[at]?.length > 32),
    }));
    this.position = new Map(all.map((column) => [column.key, column.at]));
    // A column with nothing in it, such as device time on a CPU, only takes up room.
    const used = all.filter(({ at, unit }) => unit !== "hidden" && table.rows.some((row) => row[at]));
    // What tells rows apart goes before the figures.
    const isLabel = ({ at, isLong, unit }) => at === 0 || isLong || unit === "location";
    this.columns = [...used.filter(isLabel), ...used.filter((each) => !isLabel(each))];
    const bar = this.position.get(table.bar);
    this.longestBar = table.rows.reduce((most, row) => Math.max(most, Math.abs(row[bar] ?? 0)), 0);
    this.refresh();
  }

  matching() {
    const words = this.filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const texts = this.columns.filter((column) => column.isText);
    const rows = this.table.rows.filter((row) => {
      const text = words.length ? texts.map(({ at }) => row[at]).join("\n").toLowerCase() : "";
      return words.every((word) => text.includes(word));
    });
    if (!this.sort) return rows;
    const { column: { at, isText }, sign } = this.sort;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = isText ? collator.compare : (a, b) => a - b;
    return rows.sort((a, b) => (a[at] === null) - (b[at] === null) || sign * compare(a[at], b[at]));
  }

  refresh(limit = ROWS_AT_A_TIME) {
    const rows = this.matching();
    const shown = rows.slice(0, limit).map((row) => this.row(row));
    const headers = this.columns.map((column) => this.header(column));
    this.body.replaceChildren(el("table", el("thead", el("tr", headers)), el("tbody", shown)));
    this.foot.replaceChildren(
      el("span.quiet", this.table.note),
      el(".spacer"),
      el("span.quiet", `${figure(shown.length)} of ${figure(rows.length)} rows`),
      rows.length > limit ? button("Show more", () => this.refresh(limit * 4)) : "",
    );
  }

  header(column) {
    const sign = this.sort?.column === column ? this.sort.sign : 0;
    const onclick = () => {
      this.sort = { column, sign: -sign || (column.isText ? 1 : -1) };
      this.refresh();
    };
    return el(column.isText ? "th.text" : "th", column.title, {
      onclick,
      onkeydown: (event) => event.key === "Enter" && onclick(),
      tabindex: 0,
      "aria-sort": sign ? (sign > 0 ? "ascending" : "descending") : null,
    });
  }

  row(row) {
    const element = el("tr.row", this.columns.map((column) => this.cell(row, column)));
    element.onclick = () => {
      const wasOpen = element.getAttribute("aria-expanded") === "true";
      element.setAttribute("aria-expanded", !wasOpen);
      if (wasOpen) element.nextSibling.remove();
      else element.after(el("tr.opened", el("td", { colspan: this.columns.length }, this.inFull(row))));
    };
    return element;
  }

  cell(row, { at, key, unit, isText, isLong }) {
    const value = row[at];
    if (!isText) {
      const cell = el("td", format(value, unit));
      if (key === this.table.bar) {
        cell.classList.add("bar");
        cell.style.setProperty("--part", `${(100 * Math.abs(value)) / (this.longestBar || 1)}%`);
      }
      if (unit === "change" && Math.abs(value) >= 0.02) cell.classList.add(value > 0 ? "worse" : "better");
      return cell;
    }
    if (unit === "location") return el("td.text", value && sourceLink(value, row[this.position.get("line")]));
    const text = unit === "stack" ? value.split("\n").slice(0, 3).join(" ‹ ") : value?.replace(/^void /, "");
    const cell = el("td.text.code", { title: value }, text);
    if (isLong) cell.classList.add("long");
    if (isLong) cell.style.width = this.columns.find((each) => each.isLong).at === at ? "40%" : "20%";
    const isTree = at === 0 && this.position.has("depth") && !this.sort && !this.filter.value;
    if (isTree) cell.style.paddingLeft = `${20 + 16 * row[this.position.get("depth")]}px`;
    return cell;
  }

  inFull(row) {
    const lines = (stack) => stack.split("\n").map((frame) => el("div", frameLink(frame)));
    const stacks = this.tables.find((table) => table.columns.some(({ unit }) => unit === "stack"));
    const showStacks = () => {
      this.filter.value = row[0];
      this.show(stacks);
    };
    return [
      facts(this.columns.filter(({ at, isText }) => isText && row[at])
        .map(({ at, title, unit }) => [title, unit === "stack" ? lines(row[at]) : row[at]])),
      el(".toolbar",
        stacks && stacks !== this.table && button("Call stacks", showStacks),
        this.table.on_timeline && hasView("Timeline") && button("Find on the timeline", () => openView("Timeline", row[0]))),
    ];
  }

  save() {
    // A spreadsheet would run text that starts like a formula.
    const quoted = (value) => typeof value !== "string" ? value ?? ""
      : `"${value.replace(/^(?=[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
    const rows = [this.table.columns.map(({ key }) => key), ...this.matching()];
    const text = rows.map((row) => `${row.map(quoted).join(",")}\r\n`);
    const href = URL.createObjectURL(new Blob(text, { type: "text/csv" }));
    el("a", { href, download: `${this.table.name}.csv` }).click();
  }
}
