// Graphviz has arranged each module's children as closed boxes. This makes room for open ones.

const HEADING = 30; // Of an open module.
const MARGIN = 16;
const ROW_GAP = 24;
const CUT_GAP = 76;
const MARK_WIDTH = 22;

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
const measured = new Map();

function textWidth(text, size = 13) {
  if (!measured.has(text)) measured.set(text, ruler.measureText(text).width);
  return Math.ceil((measured.get(text) * size) / 13);
}

/** The statuses that a module's box counts. */
const notable = (module) => STATUSES.filter((status) => status !== "fits" && module.counts[status]);
const countWidth = (count) => MARK_WIDTH + textWidth(String(count), 11) + 4;

function headingOf(module) {
  const part = partOf(module);
  return part ? `${module.label}: on the ${part.isCore ? "backend" : "CPU"}` : module.label;
}

/** The second line of a box. */
function noteOf(item) {
  if (item.sheet) return item.size ? counted(item.size, "node") : "";
  return item.note ?? item.changes?.map((change) => change.outcome).join(", ") ?? "";
}

function closedSize(item, isBare) {
  const note = isBare ? "" : noteOf(item);
  if (item.sheet && !notable(item).length) {
    return { width: Math.max(textWidth(headingOf(item)) + textWidth(note, 11) + 44, 130), height: 29 };
  }
  if (item.sheet) {
    const counts = notable(item).reduce((sum, status) => sum + countWidth(item.counts[status]), 0);
    return { width: Math.max(textWidth(headingOf(item)) + 38, textWidth(note, 11) + counts + 30, 130), height: 52 };
  }
  const width = Math.max(textWidth(item.label), textWidth(note, 11)) + 24 + (item.status && !isBare ? MARK_WIDTH : 0);
  return { width, height: note ? 40 : 28, note };
}

function sizeOf(slot, opened) {
  if (slot.port) return { width: slot.width, height: 0 };
  const item = items[slot.item];
  if (!opened?.has(item)) return { item, ...closedSize(item, !opened) };
  const inner = arrange(item.sheet, opened);
  const heading = textWidth(headingOf(item)) + 36; // Unless it is long, it stays clear of what enters in the middle.
  const width = Math.max(inner.width + 2 * MARGIN, heading, Math.min(2 * heading, 360));
  return { item, inner, width, height: inner.height + HEADING + 10, inset: (width - inner.width) / 2 };
}

/** Where x goes in a row, whose places push the rest aside if they are wider than Graphviz was told. */
function pushed(x, { places }) {
  const push = ({ slot, width }) => (Math.sign(x - slot.x) * Math.max(0, width - slot.width)) / 2;
  return places.reduce((sum, place) => sum + push(place), x);
}

/** Where all of a sheet goes. Without `opened`, its boxes are bare, as in the pictures of a change. */
function arrange(sheet, opened) {
  const places = sheet.slots.map((slot) => ({ slot, ...sizeOf(slot, opened) }));
  const rows = [];
  for (const place of places) {
    const { slot, height, item } = place;
    const row = (rows[slot.row] ??= { height: 0, places: [] });
    row.places.push(place);
    row.height = Math.max(row.height, height);
    row.cut ??= item && partOf(item)?.cut.length ? item : undefined;
  }
  let height = 0;
  rows.forEach((row, at) => {
    const gap = row.cut ? CUT_GAP : row.height && rows[at - 1]?.height ? ROW_GAP : ROW_GAP - 8;
    row.top = at ? height + gap : 0;
    height = row.top + row.height;
  });
  for (const place of places) {
    const { x, row } = place.slot;
    place.x = pushed(x, rows[row]) - place.width / 2;
    place.y = rows[row].top + (rows[row].height > 60 ? 0 : (rows[row].height - place.height) / 2);
  }
  const routes = sheet.edges.map((edge) => edge.via.map((x, at) => pushed(x, rows[sheet.slots[edge.tail].row + 1 + at])));
  const xs = [...places.flatMap((place) => [place.x, place.x + place.width]), ...routes.flat()];
  const left = xs.reduce((a, b) => Math.min(a, b), xs[0] ?? 0);
  for (const place of places) place.x -= left;
  const edges = sheet.edges.map((edge, at) => ({
    tail: places[edge.tail],
    head: places[edge.head],
    carries: edge.carries,
    via: routes[at].map((x) => x - left),
  }));
  return { places, rows, edges, height, width: xs.reduce((a, b) => Math.max(a, b), left) - left };
}

/** Where an edge meets a place: at the port of an open module, or else towards where the edge is going. */
function endOf(place, side, carried, towards) {
  const port = place.inner?.places.find(({ slot }) => slot.port === side && (slot.held ??= new Set(slot.carries)).has(carried));
  if (port) return { x: place.x + place.inset + port.x + port.width / 2, y: place.y + HEADING + port.y };
  const middle = place.x + place.width / 2;
  const reach = Math.max(0, place.width / 2 - 12);
  const x = middle + Math.max(-reach, Math.min(reach, (towards - middle) / 4));
  return { x, y: place.y + (side === "exit" ? place.height : 0) };
}

/** The distinct lines of an edge. Each runs straight through the rows, and bends between them. */
function linesOf({ tail, head, via, carries }, rows) {
  const middle = (place) => place.x + place.width / 2;
  const lines = new Map();
  for (const carried of tail.inner || head.inner ? carries : carries.slice(0, 1)) {
    const start = endOf(tail, "exit", carried, via[0] ?? middle(head));
    const end = endOf(head, "entry", carried, via.at(-1) ?? start.x);
    const ends = `${start.x} ${end.x}`;
    if (lines.has(ends)) continue;
    const stops = [...via.map((x, at) => [x, rows[tail.slot.row + 1 + at]]), [end.x, rows[head.slot.row]]];
    let [x, row] = [start.x, rows[tail.slot.row]];
    let path = `M${x} ${start.y}`;
    for (const [nextX, next] of stops) {
      const [from, to] = [row.top + row.height, next.top - (next.height ? 5 : 0)];
      path += `V${from}C${x} ${(from + to) / 2} ${nextX} ${(from + to) / 2} ${nextX} ${to}`;
      [x, row] = [nextX, next];
    }
    const tip = head.item && !head.inner ? "l-2.5 -4.5m5 0l-2.5 4.5" : "";
    lines.set(ends, { d: `${path}V${end.y}${tip}`, source: items[carried] });
  }
  return [...lines.values()];
}
