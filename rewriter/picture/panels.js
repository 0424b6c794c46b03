// The text around the picture. `show` and `select` are those of page.js.

const MOST_LISTED = 100;

const mark = (status) => html("span", { class: `mark ${status}`, "aria-hidden": true }, MARKS[status]);
const paragraph = (text, kind = "") => text && html("p", { class: kind }, text);
const withCode = (text) => text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? html("code", {}, piece) : piece));
const prose = (text, kind = "") => text && html("p", { class: kind }, withCode(text));
const section = (title, ...content) => html("section", {}, html("h3", {}, title), content);
const pairs = (rows, kind = "") =>
  html("dl", { class: kind }, rows.map(([term, text]) => [html("dt", {}, term), html("dd", {}, text)]));
const statusLine = (status) => html("p", { class: "status" }, mark(status), html("b", {}, report.legend[status][0]));
const identityOf = (rule) => (Object.hasOwn(report.identities, rule) ? report.identities[rule] : "");

/** A button that picks out some boxes in the picture. */
function picker(kind, found, ...content) {
  const button = html("button", { class: `picker ${kind}`, "aria-pressed": false }, content);
  button.disabled = !found.length;
  button.addEventListener("click", () => show(button.ariaPressed === "true" ? null : found, button));
  return button;
}

function legend() {
  const wanted = STATUSES.filter((status) => report.legend[status] && (status !== "changed" || root.counts.changed));
  return wanted.map((status) => {
    const [name, meaning] = report.legend[status];
    const count = html("b", {}, root.counts[status].toLocaleString("en"));
    const button = picker(status, boxes.filter((box) => box.status === status), mark(status), count, ` ${name}`);
    button.title = meaning;
    return button;
  });
}

function causeList() {
  const causes = report.causes.map((cause) =>
    picker(`cause ${cause.status}`, cause.items.map((id) => items[id]),
      html("span", { class: "head" }, mark(cause.status), html("b", {}, cause.title),
        cause.items.length && html("small", {}, counted(cause.items.length, "node"))),
      [cause.effect && html("em", {}, cause.effect), html("span", {}, withCode(cause.reason))],
      cause.advice && html("span", { class: "muted" }, withCode(cause.advice))));
  const byRule = new Map();
  for (const { rules, items: ids } of report.changes) {
    if (!byRule.has(rules[0])) byRule.set(rules[0], []);
    for (const id of ids) byRule.get(rules[0]).push(items[id]);
  }
  const rules = [...byRule].sort((a, b) => b[1].length - a[1].length).map(([rule, found]) =>
    picker("rule", found.sort((a, b) => a.id - b.id),
      html("span", { class: "head" }, html("code", { title: rule }, rule), html("small", {}, counted(found.length, "node")))));
  return [
    section("Causes", causes.length ? causes : paragraph("The report names none.", "muted")),
    rules.length && section("Rules", rules),
  ];
}

function moduleLink(module) {
  const counts = notable(module).map((status) => html("small", {}, mark(status), String(module.counts[status])));
  return html("button", { class: "link", onclick: () => reveal(module) }, html("b", {}, headingOf(module)), counts);
}

function summary() {
  const inner = (module) => childrenOf(module).flatMap((child) => (holdsMost(child) ? inner(child) : [child]));
  const graver = (a, b) => STATUSES.map((status) => b.counts[status] - a.counts[status]).find(Boolean) ?? 0;
  const places = inner(root).filter((item) => item.sheet && notable(item).length).sort(graver);
  const meanings = STATUSES.filter((status) => root.counts[status])
    .map((status) => [statusLine(status), paragraph(report.legend[status][1], "meaning")]);
  return [
    html("h2", {}, "Summary"),
    report.steps.length && section("What to try", report.steps.map((step) => prose(step, "notice"))),
    report.facts.length && pairs(report.facts, "facts"),
    report.notices.map((notice) => prose(notice, "notice")),
    places.length && section("Where to look", places.slice(0, 12).map(moduleLink)),
    section("How to read the picture",
      paragraph("It shows the original model without its constants. Data flows down."),
      paragraph("Click a module to open it, and a node for its cause and what replaces it."),
      meanings.flat()),
  ];
}

function nodeFacts(item) {
  const tensors = (title, rows) => rows && [html("h4", {}, title), pairs(rows, "tensors")];
  return [
    item.attributes && [html("h4", {}, "Attributes"), ...item.attributes.map((text) => paragraph(text, "code"))],
    tensors("Inputs", item.reads),
    tensors("Outputs", item.gives),
  ].flat();
}

function causeCard(cause) {
  return html("div", { class: `card ${cause.status}` },
    html("em", {}, cause.effect),
    prose(cause.reason),
    cause.detail && prose(`Here: ${cause.detail}`),
    prose(cause.advice),
    paragraph(cause.evidence, "muted"));
}

/** One side of a change, as a small picture. A click on one of its nodes tells of that node in `inspector`. */
function side(title, { items: ids, tally, sheet }, otherwise, inspector) {
  const picture = sheet && drawPicture(sheet, null, 4);
  onActivate(picture, ({ item }) => {
    const node = items[item];
    markSelected(byId("details"), node);
    refill(inspector, section(`${title}: ${node.label}`, paragraph(node.name, "code"), nodeFacts(node)));
    inspector.scrollIntoView({ block: "nearest" });
  });
  const listed = tally.slice(0, MOST_LISTED).map(([op, count]) => paragraph(`${count.toLocaleString("en")} × ${op}`));
  return html("figure", { class: title.toLowerCase() },
    html("figcaption", {}, title, ids.length > 1 && html("small", {}, ` ${counted(ids.length, "node")}`)),
    picture || (ids.length ? listed : paragraph(otherwise, "muted")));
}

const ruleFacts = (rule) => [paragraph(rule, "code rule-name"), prose(identityOf(rule))];

function changeFacts({ rules, isGone, outcome, before, after }, inspector) {
  const told = rules.map(ruleFacts);
  const others = told.length > 1 && html("details", {},
    html("summary", {}, "With ", html("code", {}, rules.slice(1).join(", "))), told.slice(1));
  return section("Change", told[0], others, html("div", { class: "sides" },
    side("Before", before, "No node: the new ones are put before this one.", inspector),
    side("After", after, isGone ? "No node: it folds into a constant, or is not needed." : outcome, inspector)));
}

/** For a node that is mended, though the report has no replacement for it. */
function cureFacts(item) {
  const rules = new Set(item.causes.map((cause) => cause.rule).filter(Boolean));
  const stays = "It needs no rule of its own: what helps is a change to what it reads, such as a size that is fixed.";
  return section("Change", rules.size ? [...rules].flatMap(ruleFacts) : paragraph(stays));
}

function nodeDetails(item) {
  const [heir, ...more] = item.changes?.flatMap((change) => change.after.items) ?? [];
  const inspector = html("div", { id: "inspector" },
    section(item.changes ? `Before: ${item.label}` : "Details", nodeFacts(item)),
    heir !== undefined && !more.length && section(`After: ${items[heir].label}`, nodeFacts(items[heir])));
  return [
    html("h2", {}, item.label),
    paragraph(item.name === item.label ? item.kind : item.name, "code muted"),
    item.status && [statusLine(item.status), !item.causes && paragraph(report.legend[item.status][1], "meaning")],
    item.causes?.map(causeCard),
    item.changes?.map((change) => changeFacts(change, inspector)),
    item.status === "mended" && item.kind === "node" && !item.changes && cureFacts(item),
    inspector,
  ];
}

function moduleDetails(module) {
  const part = partOf(module);
  const held = boxes.filter((box) => ancestorsOf(box).includes(module));
  const noted = STATUSES.slice(0, -1).flatMap((status) => held.filter((box) => box.status === status));
  const links = noted.slice(0, MOST_LISTED).map((box) =>
    html("button", { class: "link", onclick: () => reveal(box) }, mark(box.status), html("b", {}, box.label),
      html("span", { class: "muted" }, box.name)));
  const operators = new Map();
  for (const box of held) operators.set(box.label, (operators.get(box.label) ?? 0) + 1);
  const tally = [...operators].sort((a, b) => b[1] - a[1]).slice(0, MOST_LISTED);
  return [
    html("h2", {}, headingOf(module)),
    paragraph(part?.file ?? ancestorsOf(module).map((outer) => outer.label).join(" / "), "code muted"),
    paragraph(tally.map(([op, count]) => `${count} ${op}`).join(", ")),
    part?.cut.length && section("Across the cut", pairs(part.cut, "tensors")),
    links.length && section("Nodes to look at", links,
      noted.length > links.length && paragraph(`and ${counted(noted.length - links.length, "other")}`, "muted")),
  ];
}

function detailsOf(item) {
  if (!item) return summary();
  const back = html("button", { class: "back", onclick: () => select(null) }, "‹ Summary");
  return [back, ...(item.sheet ? moduleDetails(item) : nodeDetails(item))];
}
