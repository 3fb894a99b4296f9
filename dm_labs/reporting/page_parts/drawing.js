// What every view needs: the data, the reader's choices, and cells that show a number.
const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const state = {};  // everything on screen is drawn from this; see main.js
const words = () => WORDS[state.lang];
const pass = () => data.passes[state.pass];
const said = text => typeof text === "string" ? text : text[state.lang];
const range = count => [...Array(count).keys()];

// Users' text only ever becomes textContent.
function add(parent, tag, text = "", className = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  if (className) child.className = className;
  return child;
}

function emptied(id) {
  $(id).textContent = "";
  return $(id);
}

// A button that changes the state. Its id lets it keep the focus when it is drawn again.
function addChoice(parent, id, text, change, isPressed) {
  const button = add(parent, "button", text);
  button.id = id;
  if (isPressed !== undefined) button.setAttribute("aria-pressed", isPressed);
  button.onclick = () => choose(change);
  return button;
}

const CONTROLS = /[\x00-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;
const escaped = character => character === "\n" ? "\\n" : "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0");
const visible = token => token.replace(CONTROLS, escaped).trim() || "\u2423";
const quoted = token => `\u201c\u2068${visible(token)}\u2069\u201d`;

// Numbers come as base64, and are unpacked when they are first needed.
function unpacked(owner, name, Kind = Float32Array) {
  if (typeof owner[name] === "string") {
    const text = atob(owner[name]), bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    owner[name] = new Kind(bytes.buffer);
  }
  return owner[name];
}

const isMasked = value => value <= -1e4;
const isBroken = value => Number.isNaN(value) || value === Infinity;
const largest = values => values.reduce((most, value) => Number.isFinite(value) && !isMasked(value) ? Math.max(most, Math.abs(value)) : most, 0);

function written(value, digits = 2) {
  if (Math.abs(value) === Infinity) return value < 0 ? "-∞" : "∞";
  return Math.abs(value) >= 1e6 ? value.toExponential(0).replace("+", "") : value.toFixed(digits).replace(/^-([0.]+)$/, "$1");
}

// Blue is above 0, orange is below, and `most` gets the full colour. NaN and ∞ are red; -∞ is usual in a mask.
function addCell(row, value, most, digits = 2) {
  const cell = add(row, "td", written(value, digits));
  const strength = isMasked(value) ? 0 : 0.7 * Math.min(1, Math.abs(value) / (most || 1));
  cell.style.background = isBroken(value) ? "rgb(var(--broken))" : `rgba(var(${value < 0 ? "--below" : "--above"}), ${strength})`;
  return cell;
}

// A table that scrolls under its headings. It returns the body.
function addTable(parent, headings, className = "") {
  const table = add(add(parent, "div", "", "scroll"), "table", "", className), row = add(add(table, "thead"), "tr");
  headings.forEach(heading => add(row, "th", heading));
  return add(table, "tbody");
}

function addRow(body, label, className = "") {
  const row = add(body, "tr", "", className);
  add(row, "th", visible(label)).title = label;
  return row;
}
