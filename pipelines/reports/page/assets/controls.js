// What the reader's clicks and keys do to the tree.

function toggle(node) {
  view.open[node] ^= 1;
  choose(node);
}

function zoomTo(node) {
  view.top = node;
  drawMap();
}

const takeKeys = () => byId("outline").focus({ preventScroll: true });
const zoomIn = () => zoomTo(zoomTarget());
const zoomOut = () => zoomTo(pathTo(view.top).at(-MAP_LEVELS) ?? 0);

// A word also starts at the capital in `MonthlyCharges`, and anywhere in a script that has no capitals.
function startsWord(words, wanted) {
  const literal = wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  for (const { index } of words.matchAll(new RegExp(`(?=${literal})`, "giu"))) {
    const joint = words.slice(Math.max(index - 1, 0), index + 1);
    if (!index || !/\p{LC}\p{LC}|\p{N}\p{N}/u.test(joint) || /\p{Ll}\p{Lu}/u.test(joint)) return true;
  }
  return false;
}

function find(text) {
  const wanted = text.trim().toLowerCase();
  const number = Number(/^(?:leaf|node)?\s*(\d+)$/.exec(wanted)?.[1] ?? NaN);
  const nodes = wanted ? [...tree.size.keys()].slice(1) : [];
  const ofColumn = nodes.filter((node) => columnOf(node).toLowerCase() === wanted);
  const found = ofColumn.length ? ofColumn : nodes.filter((node) => startsWord(wordsOf(node), text.trim()));
  found.sort((one, other) => tree.size[other] - tree.size[one]);
  view.found = number < nodeCount ? [number, ...found.filter((node) => node !== number)] : found;
  view.isFound = wanted ? new Set(view.found) : null;
  showMatch(0);
}

function showMatch(place) {
  const count = view.found.length;
  const position = count ? `${whole(place + 1)} of ${whole(count)}${count > 1 ? "; Enter for the next" : ""}` : "No match";
  byId("matches").textContent = view.isFound ? position : "";
  choose(view.found[place] ?? view.chosen);
}

function boxAt(event) {
  const level = Math.floor(event.offsetY / LEVEL_HEIGHT);
  return view.boxes.find((box) => box.level === level && box.left <= event.offsetX && event.offsetX < box.left + box.width);
}

function onKey(event) {
  const node = view.chosen;
  const move = (rows) => choose(view.listed[Math.min(Math.max(view.listed.indexOf(node) + rows, 0), view.listed.length - 1)]);
  const action = {
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
    Home: () => move(-nodeCount),
    End: () => move(nodeCount),
    ArrowRight: () => (isLeaf(node) ? null : view.open[node] ? move(1) : toggle(node)),
    ArrowLeft: () => (view.open[node] && !isLeaf(node) ? toggle(node) : choose(parentOf[node])),
    Enter: () => toggle(node),
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
  }[event.key];
  // With these held, the keys are the browser's own: its zoom, and Back.
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

function showSegments(size) {
  for (const button of document.querySelectorAll("[data-size]")) button.ariaPressed = button.dataset.size === size;
  for (const pair of document.querySelectorAll("[data-segments]")) pair.hidden = pair.dataset.segments !== size;
}

function redraw() {
  drawKey();
  drawMap();
  relist();
  describe(view.chosen);
}

byId("outline").addEventListener("scroll", drawRows);
byId("outline").addEventListener("keydown", onKey);
byId("map").addEventListener("keydown", onKey);
byId("rows").addEventListener("click", (event) => {
  const node = Number(event.target.closest(".row")?.dataset.row ?? view.chosen);
  (event.target.matches(".toggle") || node === view.chosen ? toggle : choose)(node);
});
byId("map").addEventListener("click", (event) => boxAt(event) && choose(boxAt(event).node));
byId("map").addEventListener("dblclick", (event) => boxAt(event) && zoomTo(boxAt(event).node));
byId("map").addEventListener("mousemove", (event) => {
  const node = boxAt(event)?.node;
  event.target.title = node === undefined ? "" : `${wordsOf(node)}\n${scoreText(tree.score[node])} ${tree.target}, ${percent(tree.size[node])} of rows`;
});
for (const [id, zoom] of [["zoom-in", zoomIn], ["zoom-out", zoomOut]]) {
  byId(id).addEventListener("click", () => {
    zoom();
    // The button may now be disabled, and would swallow the keys.
    byId("map").focus({ preventScroll: true });
  });
}
byId("unfold").addEventListener("click", () => {
  view.open.fill(1);
  choose(view.chosen);
  takeKeys();
});
byId("fold").addEventListener("click", () => {
  view.open.fill(0, 1);
  choose(0);
  takeKeys();
});
byId("search").addEventListener("input", (event) => find(event.target.value));
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && view.found.length) showMatch((view.found.indexOf(view.chosen) + 1) % view.found.length);
});
document.addEventListener("click", (event) => {
  const { node, search, size } = event.target.closest("[data-node], [data-search], [data-size]")?.dataset ?? {};
  if (size !== undefined) showSegments(size);
  if (node === undefined && search === undefined) return;
  // An earlier search would dim the chosen node, and following the link would take the keys from the tree.
  event.preventDefault();
  find((byId("search").value = search ?? ""));
  if (node !== undefined) choose(Number(node));
  byId("tree").scrollIntoView();
  takeKeys();
});
addEventListener("resize", redraw);
addEventListener("classchange", redraw);
dark.addEventListener("change", redraw);

openLargest();
redraw();
choose(0);
