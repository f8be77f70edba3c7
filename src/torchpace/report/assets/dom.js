// Building elements. Strings only ever become text nodes, so no name can become markup.

function el(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const content of contents.flat(2)) {
    if (content === null || content === undefined || content === false || content === "") continue;
    if (content.constructor !== Object) element.append(content);
    else for (const [key, value] of Object.entries(content)) {
      if (key.startsWith("on")) element[key] = value;
      else if (value !== null) element.setAttribute(key, value);
    }
  }
  return element;
}

const byId = (id) => document.getElementById(id);
const button = (label, onclick) => el("button", { type: "button", onclick }, label);
const heading = (title, note) => el(".head", el("h2", title), el("span.quiet", note));
const styleOf = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

function facts(pairs) {
  return el("dl", pairs.map(([term, value]) => [el("dt", term), el("dd.code", value)]));
}

// A notebook's sandboxed frame has no storage.
function remembered(key, value) {
  try {
    if (value !== undefined) localStorage.setItem(`torchpace-${key}`, value);
    return localStorage.getItem(`torchpace-${key}`);
  } catch {
    return null;
  }
}

function showTooltip(event, ...contents) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !event;
  if (!event) return;
  tooltip.replaceChildren(...contents);
  tooltip.style.left = "0";
  tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 24)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
}

// A cleared context in CSS pixels that is sharp on dense screens.
function freshContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${styleOf("mono")}`;
  context.textBaseline = "middle";
  return context;
}

function fitted(text, width, characterWidth) {
  const room = Math.floor(width / characterWidth);
  return text.length <= room ? text : room < 3 ? "" : `${text.slice(0, room - 1)}…`;
}

function hashOf(text) {
  let hash = 0;
  for (let i = 0; i < Math.min(text.length, 120); i++) hash = (hash * 31 + text.charCodeAt(i)) >>> 0;
  return hash;
}

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

const report = JSON.parse(byId("report").textContent);
