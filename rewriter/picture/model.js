// The report's data, and the means to make elements. Text enters the page only as text nodes.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const items = report.items;
const MARKS = { blocked: "!", cpu: "C", mended: "+", changed: "~", fits: "✓" }; // The gravest first.
const STATUSES = Object.keys(MARKS);

items.forEach((item, id) => Object.assign(item, { id, label: item.label ?? "", name: item.name ?? "" }));
const root = items[report.root];
const boxes = items.slice(0, report.drawn); // The source's nodes, inputs and outputs.
const modules = items.filter((item) => item.sheet && item !== root);

const childrenOf = (module) => module.sheet.slots.filter((slot) => !slot.port).map((slot) => items[slot.item]);
const ancestorsOf = (item) => (item.parent && item.parent !== root ? [...ancestorsOf(item.parent), item.parent] : []);
const partOf = (item) => (item.kind === "part" ? report.parts[item.label] : undefined);
const isSplit = modules.some(partOf);
const holdsMost = (item) => !isSplit && item.sheet && item.size > 0.7 * root.size;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

for (const change of report.changes) for (const id of change.items) (items[id].changes ??= []).push(change);
for (const module of [...modules, root]) { // Each comes after its children.
  module.counts = Object.fromEntries(STATUSES.map((status) => [status, 0]));
  for (const child of childrenOf(module)) {
    child.parent = module;
    for (const status of STATUSES) module.counts[status] += child.counts?.[status] ?? child.status === status;
  }
  module.size = Object.values(module.counts).reduce((sum, count) => sum + count);
  module.status = STATUSES.find((status) => module.counts[status]);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.addEventListener("click", value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const refill = (element, ...children) => {
  element.replaceChildren();
  filled(element, {}, children);
};
