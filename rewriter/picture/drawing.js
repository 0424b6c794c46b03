// Draws what geometry.js has arranged. A box names its item in data-item.

const moved = (x, y) => `translate(${x} ${y})`;

function drawMark(status, x, y) {
  return svg("g", { class: `mark ${status}`, transform: moved(x, y) },
    svg("circle", { r: 8 }),
    svg("text", { y: 4 }, MARKS[status]));
}

function drawBox({ item, width, height, note }, isBare) {
  const isMarked = item.status && !isBare;
  const x = 12 + (isMarked ? MARK_WIDTH - 2 : 0);
  return [
    svg("rect", { class: "face", width, height, rx: item.kind === "input" || item.kind === "output" ? 14 : 5 }),
    isMarked && drawMark(item.status, 17, height / 2),
    svg("text", { class: "label", x, y: note ? 17 : 18.5 }, item.label),
    note && svg("text", { class: "note", x, y: 32 }, note),
  ];
}

/** A closed module's counts, and a bar with the share of each status. */
function drawCounts({ item, width, height }) {
  let [x, right] = [8, width - 6];
  const shares = STATUSES.filter((status) => item.counts[status]).map((status) => {
    const share = ((width - 16) * item.counts[status]) / item.size;
    return svg("rect", { class: `share ${status}`, x: (x += share) - share, y: height - 9, width: share, height: 4 });
  });
  const counts = notable(item).reverse().map((status) => [
    drawMark(status, (right -= countWidth(item.counts[status])) + 9, 32),
    svg("text", { class: "note", x: right + 20, y: 36 }, String(item.counts[status])),
  ]);
  return [svg("text", { class: "note", x: 10, y: 36 }, noteOf(item)), ...shares, ...counts.flat()];
}

function drawClosed(place) {
  const { item, width, height } = place;
  return [
    svg("rect", { class: "stack", x: 3, y: 3, width, height, rx: 7 }),
    svg("rect", { class: "face", width, height, rx: 7 }),
    svg("path", { class: "arrow", d: "M11 10l5 4.5l-5 4.5" }),
    svg("text", { class: "label", x: 24, y: 19 }, headingOf(item)),
    notable(item).length ? drawCounts(place) : svg("text", { class: "note last", x: width - 9, y: 19 }, noteOf(item)),
  ];
}

function drawHeading({ item, width }) {
  return [
    svg("rect", { class: "handle", width, height: HEADING - 2, rx: 9 }),
    svg("path", { class: "arrow", d: "M10 12l4.5 5l4.5 -5" }),
    svg("text", { class: "label", x: 26, y: 19 }, headingOf(item)),
  ];
}

function drawItem(place, isBare) {
  const { item, inner } = place;
  const attributes = {
    class: `item ${item.kind} ${inner ? "open" : isBare ? "" : (item.status ?? "")}`,
    "data-item": item.id,
    transform: moved(place.x, place.y),
    role: "button",
    tabindex: 0,
    ...(item.sheet && { "aria-expanded": Boolean(inner) }),
  };
  const title = [item.name || item.label, !item.sheet && report.legend[item.status]?.[0]].filter(Boolean).join(": ");
  const content = inner ? drawHeading(place) : item.sheet ? drawClosed(place) : drawBox(place, isBare);
  return svg("g", attributes, svg("title", {}, title), content);
}

function drawCut({ top, cut }, width) {
  const y = top - CUT_GAP / 2;
  return svg("g", { class: "cut", "data-cut": cut.id, role: "button", tabindex: 0 },
    svg("path", { d: `M-20 ${y}H${width + 20}` }),
    svg("text", { x: -20, y: y - 7 }, `Cut: ${counted(partOf(cut).cut.length, "tensor")} into ${cut.label}`));
}

/** Frames lie behind the edges, and these behind the boxes. */
function drawSheet({ places, rows, edges, width }, isBare, depth = 0) {
  const open = places.filter((place) => place.inner);
  const frames = open.map(({ item, x, y, width, height }) =>
    svg("rect", { class: `frame ${item.kind} ${depth % 2 ? "odd" : "even"}`, x, y, width, height, rx: 9 }));
  const lines = edges.flatMap((edge) => linesOf(edge, rows)).map(({ d, source }) =>
    svg("path", { class: "edge", d }, svg("title", {}, source.gives.map((tensor) => tensor.join("  ")).join("\n"))));
  const insides = open.map(({ x, y, inset, inner }) =>
    svg("g", { transform: moved(x + inset, y + HEADING) }, drawSheet(inner, isBare, depth + 1)));
  const cuts = rows.filter((row) => row.cut).map((row) => drawCut(row, width));
  return [frames, lines, insides, cuts, places.filter(({ item }) => item).map((place) => drawItem(place, isBare))];
}

function drawPicture(sheet, opened, margin) {
  const arranged = arrange(sheet, opened);
  const [width, height] = [arranged.width + 2 * margin, arranged.height + 2 * margin];
  return svg("svg", { viewBox: `${-margin} ${-margin} ${width} ${height}`, width, height }, drawSheet(arranged, !opened));
}
