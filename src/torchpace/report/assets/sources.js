// Source locations as links that open the reader's editor.

const inUri = (path) => encodeURI(path.startsWith("/") ? path : `/${path}`).replace(/[#?]/g, encodeURIComponent);
const EDITORS = {
  "VS Code": (path, line) => `vscode://file${inUri(path)}:${line}`,
  Cursor: (path, line) => `cursor://file${inUri(path)}:${line}`,
  PyCharm: (path, line) => `pycharm://open?file=${encodeURIComponent(path)}&line=${line}`,
  Zed: (path, line) => `zed://file${inUri(path)}:${line}`,
};
const knownSources = new Map(Object.entries(report.sources));

function sourceLink(file, line, label = `${file.split(/[/\\]/).at(-1)}:${line}`) {
  const path = knownSources.get(file) ?? (/^(\/|[A-Za-z]:[/\\])/.test(file) ? file : null);
  if (!path) return el("span.code", { title: file }, label);
  const href = EDITORS[byId("editor").value](path.replaceAll("\\", "/"), line ?? 1);
  return el("a.code", { href, title: path, onclick: (event) => event.stopPropagation() }, label);
}

// A frame reads "file.py(12): function".
function frameLink(frame) {
  const parts = /^(.+)\((\d+)\): /.exec(frame);
  return parts ? sourceLink(parts[1], parts[2], frame) : el("span.code", frame);
}
