// The page's state, and what changes it.

const BOXES_AT_FIRST = isSplit ? 10 : 24; // The cuts should be in sight.
const picture = byId("picture");
const opened = new Set();
let [selected, matches, zoom, isZoomedByHand] = [null, null, 1, false];

const elementOf = (item, within = picture) => within.querySelector(`[data-item="${item.id}"]`);

/** Calls back with the data of the box or cut that is clicked, or gets Enter or Space. */
function onActivate(element, callback) {
  for (const type of ["click", "keydown"]) {
    element?.addEventListener(type, (event) => {
      const target = event.target.closest("[data-item], [data-cut]");
      if (!target || (type === "keydown" && event.key !== "Enter" && event.key !== " ")) return;
      event.preventDefault();
      callback(target.dataset);
    });
  }
}

function markSelected(within, item) {
  within.querySelector(".selected")?.classList.remove("selected");
  if (item) elementOf(item, within)?.classList.add("selected");
}

function markMatches() {
  const lit = new Set(matches?.flatMap((box) => [box, ...ancestorsOf(box)]));
  for (const element of picture.querySelectorAll("[data-item]")) {
    element.classList.toggle("faded", Boolean(matches) && !lit.has(items[element.dataset.item]));
  }
}

function setZoom(wanted) {
  const drawing = picture.firstElementChild;
  zoom = Math.max(0.1, Math.min(2, wanted));
  for (const size of ["width", "height"]) drawing.setAttribute(size, drawing.viewBox.baseVal[size] * zoom);
}

/** Shows all of an open module's width, as far as its text stays legible. */
function zoomToFit(module) {
  const width = module === root ? picture.firstElementChild.viewBox.baseVal.width : elementOf(module).getBBox().width + 40;
  if (!isZoomedByHand) setZoom(Math.max(0.65, Math.min(1, (picture.clientWidth - 16) / width)));
}

/** Zooms about a point of the window, or else about the picture's middle. */
function zoomBy(factor, point) {
  const [view, before] = [picture, picture.firstElementChild].map((element) => element.getBoundingClientRect());
  const { x, y } = point ?? { x: view.x + view.width / 2, y: view.y + view.height / 2 };
  isZoomedByHand = true;
  setZoom(zoom * factor);
  const after = picture.firstElementChild.getBoundingClientRect();
  const gain = after.width / before.width;
  picture.scrollBy(after.x + (x - before.x) * gain - x, after.y + (y - before.y) * gain - y);
}

function redraw() {
  picture.replaceChildren(drawPicture(root.sheet, opened, 28));
  setZoom(zoom);
  markSelected(picture, selected);
  markMatches();
}

function toTheTop() {
  redraw();
  isZoomedByHand = false;
  zoomToFit(root);
  picture.scrollTo((picture.scrollWidth - picture.clientWidth) / 2, 0);
}

function select(item) {
  selected = item;
  markSelected(picture, item);
  refill(byId("details"), ...detailsOf(item));
  markSelected(byId("details"), item);
  byId("details").scrollTo(0, 0);
  const at = matches?.indexOf(item) ?? -1;
  const total = matches?.length.toLocaleString("en");
  byId("position").value = at < 0 ? `${total} found` : `${(at + 1).toLocaleString("en")} of ${total}`;
}

/** The module stays where it is in the window. */
function toggle(module) {
  const before = elementOf(module).getBoundingClientRect();
  if (!opened.delete(module)) opened.add(module);
  redraw();
  zoomToFit(opened.has(module) ? module : module.parent);
  const after = elementOf(module).getBoundingClientRect();
  picture.scrollBy(after.x + after.width / 2 - before.x - before.width / 2, after.y - before.y);
  elementOf(module).scrollIntoView({ block: "nearest", inline: "nearest" });
  elementOf(module).focus({ preventScroll: true });
}

function reveal(box) {
  const closed = ancestorsOf(box).filter((module) => !opened.has(module));
  for (const module of closed) opened.add(module);
  if (closed.length) redraw();
  select(box);
  zoomToFit(box.parent);
  const [view, found] = [picture, elementOf(box)].map((element) => element.getBoundingClientRect());
  const around = (elementOf(box.parent) ?? picture.firstElementChild).getBoundingClientRect();
  const { x, width } = around.width < view.width ? around : found;
  picture.scrollBy(x + width / 2 - view.x - view.width / 2, found.y - view.y - view.height / 3);
}

/** Picks out some boxes, or none. If a button asks for them, the first is shown at once. */
function show(found, button) {
  matches = found;
  for (const each of document.querySelectorAll(".picker")) each.ariaPressed = Boolean(found) && each === button;
  if (button || !found) byId("search").value = "";
  byId("stepper").hidden = !found;
  markMatches();
  if (found && button) reveal(found[0]);
  else select(selected);
}

function step(by) {
  if (!matches?.length) return;
  const at = matches.indexOf(selected);
  reveal(matches.at(at < 0 ? Math.min(by, 0) : (at + by) % matches.length));
}

function search(text) {
  const wanted = text.trim().toLowerCase();
  const names = (box) => [box.name, box.label, ...(box.gives ?? []).map(([name]) => name)];
  const holds = (name) => name.toLowerCase().includes(wanted);
  const inModule = (box) => ancestorsOf(box).some((module) => !module.label.includes("…") && holds(module.label));
  if (text) show(wanted ? boxes.filter((box) => names(box).some(holds) || inModule(box)) : [], null);
  else show(null);
}

/** Opens each module that holds most of the model, and then whole levels while the picture stays small. */
function openFirstLevels() {
  const visible = (module) => childrenOf(module).flatMap((child) => (opened.has(child) ? visible(child) : [child]));
  for (const module of modules) if (holdsMost(module)) opened.add(module);
  for (;;) {
    const closed = visible(root).filter((item) => item.sheet);
    const count = visible(root).length - closed.length + closed.flatMap(childrenOf).length;
    if (!closed.length || count > BOXES_AT_FIRST) return;
    for (const module of closed) opened.add(module);
  }
}

onActivate(picture, ({ item, cut }) => {
  if (items[item]?.sheet) toggle(items[item]);
  select(items[item ?? cut]);
});
picture.addEventListener("pointermove", (event) => {
  const isDragged = event.buttons === 1 && event.pointerType === "mouse" && event.target !== picture;
  if (isDragged && !event.target.closest(".item")) picture.scrollBy(-event.movementX, -event.movementY);
});
picture.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomBy(Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 200), event);
}, { passive: false });
byId("search").addEventListener("input", (event) => search(event.target.value));
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
const actions = {
  next: () => step(1),
  previous: () => step(-1),
  clear: () => show(null),
  "zoom-in": () => zoomBy(1.25),
  "zoom-out": () => zoomBy(0.8),
  "open-all": () => toTheTop(modules.forEach((module) => opened.add(module))),
  "close-all": () => toTheTop(opened.clear()),
};
for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);

document.title = report.verdict.text;
refill(byId("verdict"), mark(report.verdict.status), report.verdict.text);
refill(byId("legend"), legend());
refill(byId("causes"), causeList());
select(null);
openFirstLevels();
toTheTop();
