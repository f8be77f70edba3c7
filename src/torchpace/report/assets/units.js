// Figures as people read them, and the colour of each kind of work.

const SCALES = {
  us: [[1e6, "s"], [1e3, "ms"], [1, "µs"]],
  s: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]],
  bytes: [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]],
};
const COLORS = new Map(Object.entries({
  kernel: "blue", memcpy: "teal", memset: "green", communication: "purple", runtime: "yellow",
  dataloader: "orange", "cpu operators": "slate", other: "grey", data: "orange", forward: "blue",
  backward: "teal", optimizer: "green", computation: "blue", overlap: "teal", transfer: "purple",
  waiting: "orange", reserved: "slate", a: "slate", b: "blue",
}));
const SPARE_COLORS = ["blue", "pink", "yellow", "slate", "teal", "purple", "green", "orange"];

function colorOf(name, position) {
  return styleOf(COLORS.get(name.toLowerCase()) ?? SPARE_COLORS[position % SPARE_COLORS.length]);
}

function scaleFor(value, unit) {
  const scales = SCALES[unit] ?? [[1, ""]];
  return scales.find(([size]) => Math.abs(value) >= size * 0.9995) ?? scales.at(-1);
}

function figure(value) {
  if (Math.abs(value) >= 100) return Math.round(value).toLocaleString("en-US");
  return Number.isInteger(value) ? String(value) : value.toPrecision(3);
}

function percent(share) {
  return `${(share * 100).toFixed(share && Math.abs(share) < 0.0995 ? 1 : 0)}%`;
}

function format(value, unit) {
  if (value === null) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string" || unit === "id") return String(value);
  if (unit === "share") return percent(value);
  if (unit === "change") return `${value > 0 ? "+" : ""}${percent(value)}`;
  if (!value) return "0";
  const [size, name] = scaleFor(value, unit);
  return `${figure(value / size)} ${name}`.trim();
}
