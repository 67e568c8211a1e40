// The tree, as a map and as a list. Both draw only what is in view, so their cost does not grow with the tree.
// Users' text enters the page only as text nodes and canvas text.

const tree = data.model;
const isRegression = tree.spread !== null;

// On a phone a row has two lines for its words, and indents less.
const narrow = matchMedia("(max-width: 600px)");
const rowHeight = () => (narrow.matches ? 44 : 28);
const mostIndents = () => (narrow.matches ? 8 : 16);
const FIRST_ROWS = 14;
const LEVEL_HEIGHT = 30;
const MAP_LEVELS = 7;

const nodeCount = tree.childCount.length;
const parentOf = new Int32Array(nodeCount);
const firstChild = new Int32Array(nodeCount);
const depthOf = new Int32Array(nodeCount);
const leavesBelow = new Int32Array(nodeCount);
for (let node = 0, next = 1; node < nodeCount; node++) {
  firstChild[node] = next;
  for (let count = tree.childCount[node]; count--; next++) {
    parentOf[next] = node;
    depthOf[next] = depthOf[node] + 1;
  }
}
for (let node = nodeCount - 1; node >= 0; node--) {
  leavesBelow[node] ||= 1;
  if (node) leavesBelow[parentOf[node]] += leavesBelow[node];
}
const [spreading, bayes, fresh] = [tree.spreading, tree.bayes, tree.fresh].map((nodes) => new Set(nodes));

const isLeaf = (node) => !tree.childCount[node];
const childrenOf = (node) => Array.from({ length: tree.childCount[node] }, (_, at) => firstChild[node] + at);
const columnOf = (node) => (node ? tree.columns[tree.column[parentOf[node]]] : "All rows");
const phraseOf = (node) => tree.phrases[tree.phrase[node]];
const wordsOf = (node) => `${columnOf(node)} ${phraseOf(node)}`.trim();
const whole = (number) => Math.round(number).toLocaleString("en-US");

function scoreText(score) {
  if (!isRegression) return percent(score);
  const size = Math.abs(score);
  if (size >= 1e15 || (size && size < 1e-4)) return score.toExponential(4);
  return size >= 1e4 ? whole(score) : score.toLocaleString("en-US", { maximumSignificantDigits: 5 });
}

const liftText = (lift) => (lift > 0 && lift < 0.005 ? "<0.01×" : `${lift.toFixed(2)}×`);
const changeText = (change) => `${change < 0 ? "−" : "+"}${scoreText(Math.abs(change))}`;

function pathTo(node) {
  const path = [];
  for (; node; node = parentOf[node]) path.push(node);
  return path.reverse();
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Colors follow the log odds against the root's, so that a rare class uses the whole range. Targets go by
// standard deviations.
const dark = matchMedia("(prefers-color-scheme: dark)");
const logOdds = (score) => Math.log((score + 1e-6) / (1 - score + 1e-6));
const scaled = (score) => (isRegression ? score / tree.spread : logOdds(score));
const unscaled = (place) => (isRegression ? place * tree.spread : 1 / (1 + Math.exp(-place)));
// Below the root's score and above it. For regression it ends no further out than the tree's own.
const ends = [Math.min, Math.max].map((end) => tree.score.reduce((one, other) => end(one, other)));
const colorRanges = ends.map((end) => (isRegression ? Math.min(Math.abs(end - tree.score[0]) / tree.spread, 2) : 2.5));

function colorsAt(distance) {
  const strength = Math.min(Math.abs(distance), 1);
  const middle = dark.matches ? [52, 57, 67] : [233, 235, 239];
  const end = distance > 0 ? [206, 66, 24] : dark.matches ? [36, 104, 190] : [104, 160, 226];
  const channels = middle.map((start, at) => Math.round(start + strength * (end[at] - start)));
  return { background: `rgb(${channels})`, color: dark.matches || distance > 0.75 ? "#fff" : "#161b26" };
}

function colorsOf(node) {
  const distance = scaled(tree.score[node]) - scaled(tree.score[0]);
  return colorsAt(distance && distance / colorRanges[Number(distance > 0)]);
}

const view = { open: new Uint8Array(nodeCount), listed: [], chosen: 0, top: 0, boxes: [], found: [], isFound: null };

function openLargest() {
  const frontier = [0];
  for (let listed = 1; frontier.length && listed < FIRST_ROWS; ) {
    const node = frontier.sort((one, other) => tree.size[one] - tree.size[other]).pop();
    if (node && listed + tree.childCount[node] > FIRST_ROWS) break;
    view.open[node] = 1;
    listed += tree.childCount[node];
    for (const child of childrenOf(node)) frontier.push(child);
  }
}

function relist() {
  view.listed = [];
  // A stack, since a tree can be deeper than the call stack.
  for (const pending = [0]; pending.length; ) {
    const node = pending.pop();
    view.listed.push(node);
    if (view.open[node]) for (let at = tree.childCount[node]; at--; ) pending.push(firstChild[node] + at);
  }
  byId("rows").style.height = `${view.listed.length * rowHeight()}px`;
  drawRows();
}

function drawRows() {
  const outline = byId("outline");
  const first = Math.max(Math.floor(outline.scrollTop / rowHeight()) - 4, 0);
  const nodes = view.listed.slice(first, first + Math.ceil(outline.clientHeight / rowHeight()) + 8);
  byId("rows").replaceChildren(...nodes.map((node, at) => rowOf(node, first + at)));
  outline.setAttribute("aria-activedescendant", `row-${view.chosen}`);
}

function rowOf(node, place) {
  const guides = element("span", "guides");
  guides.style.width = `calc(var(--indent) * ${Math.min(depthOf[node], mostIndents())})`;
  const name = element(view.isFound?.has(node) ? "mark" : "b", "", columnOf(node));
  const test = element("span", "test", guides, element("span", "toggle"), element("span", "words", name, " ", phraseOf(node)));
  if (depthOf[node] > mostIndents()) test.append(element("small", "", `level ${whole(depthOf[node])}`));
  if (!isLeaf(node) && !view.open[node]) test.append(element("small", "", `${whole(leavesBelow[node])} leaves`));
  if (tree.leading) test.append(element("em", "badge", tree.classes[tree.leading[node][0]]));
  if (fresh.has(node) && !fresh.has(parentOf[node])) test.append(element("em", "badge good", "new"));
  const bar = element("i", "");
  bar.style.width = `${100 * tree.size[node]}%`;
  const share = element("span", "share", element("span", "meter", bar), percent(tree.size[node]));
  const score = element("span", "score", scoreText(tree.score[node]));
  Object.assign(score.style, colorsOf(node));
  const row = element("div", "row", test, share, score);
  Object.assign(row, { id: `row-${node}`, title: wordsOf(node), role: "treeitem", ariaLevel: depthOf[node] + 1 });
  row.ariaSelected = node === view.chosen;
  if (!isLeaf(node)) row.ariaExpanded = Boolean(view.open[node]);
  row.dataset.row = node;
  row.style.top = `${place * rowHeight()}px`;
  return row;
}

function layOutMap(width) {
  view.boxes = [{ node: view.top, left: 0, width, level: 0 }];
  for (const box of view.boxes) {
    if (box.level === MAP_LEVELS - 1) break;
    let left = box.left;
    for (const node of childrenOf(box.node)) {
      const part = box.width * (tree.size[box.node] ? tree.size[node] / tree.size[box.node] : 1 / tree.childCount[box.node]);
      if (part > 0.3) view.boxes.push({ node, left, width: part, level: box.level + 1 });
      left += part;
    }
  }
}

function drawMap() {
  const canvas = byId("map");
  const [width, height] = [canvas.clientWidth, LEVEL_HEIGHT * Math.min(depthOf[nodeCount - 1] + 1, MAP_LEVELS)];
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  const page = getComputedStyle(document.body);
  const onPath = new Set(pathTo(view.chosen));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${page.fontFamily}`;
  layOutMap(width);
  for (const { node, left, width, level } of view.boxes) {
    const [top, colors, inner] = [level * LEVEL_HEIGHT, colorsOf(node), width - Math.min(2, width / 3)];
    pen.globalAlpha = view.isFound && !view.isFound.has(node) && node !== view.chosen ? 0.3 : 1;
    pen.beginPath();
    pen.roundRect(left, top, inner, LEVEL_HEIGHT - 2, Math.min(4, inner / 3));
    pen.fillStyle = colors.background;
    pen.fill();
    pen.fillStyle = colors.color;
    drawLabel(pen, node, left + 7, top + 18, inner - 14);
    if (onPath.has(node)) {
      [pen.strokeStyle, pen.lineWidth] = [page.color, node === view.chosen ? 2 : 0.75];
      pen.beginPath();
      pen.roundRect(left + 1, top + 1, Math.max(inner - 2, 0), LEVEL_HEIGHT - 4, 3);
      pen.stroke();
    }
  }
  byId("zoom-in").disabled = zoomTarget() === view.top;
  byId("zoom-out").disabled = !view.top;
}

// A leaf alone would fill the map with one box.
const zoomTarget = () => (isLeaf(view.chosen) ? parentOf[view.chosen] : view.chosen);

function drawLabel(pen, node, left, baseline, room) {
  const score = scoreText(tree.score[node]);
  const scoreWidth = pen.measureText(score).width;
  if (room < scoreWidth - 8) return;
  const roomForWords = room - scoreWidth - 8;
  pen.fillText(score, roomForWords > 40 ? left + room - scoreWidth : left + (room - scoreWidth) / 2, baseline);
  if (roomForWords <= 40) return;
  const brief = phraseOf(node).replace(/^is over /, "> ").replace(/^is at most /, "≤ ").replace(" and at most ", ", ≤ ");
  let words = pen.measureText(wordsOf(node)).width <= roomForWords ? wordsOf(node) : `${columnOf(node)} ${brief}`.slice(0, 300);
  while (pen.measureText(words).width > roomForWords) words = `${words.slice(0, -2)}…`;
  pen.fillText(words, left, baseline);
}

function drawKey() {
  const pen = byId("key").getContext("2d");
  for (let x = 0; x < pen.canvas.width; x++) {
    pen.fillStyle = colorsAt((2 * x) / (pen.canvas.width - 1) - 1).background;
    pen.fillRect(x, 0, 1, 1);
  }
  const scoreAt = (side) => scoreText(unscaled(scaled(tree.score[0]) + side * colorRanges[Number(side > 0)]));
  [byId("key-low").textContent, byId("key-high").textContent] = [scoreAt(-1), scoreAt(1)];
}

function describe(node) {
  const facts = [
    isRegression
      ? ["Against all rows", changeText(tree.score[node] - tree.score[0])]
      : ["Lift", liftText(tree.score[node] / (tree.score[0] || 1))],
    ["Training rows", `${whole(tree.learnt[node])} (${percent(tree.size[node])})`],
  ];
  if (tree.given) {
    const [rows, positives] = tree.given.map((byNode) => byNode[node]);
    const among = tree.isWeighted ? "of the given rows, by weight" : `of ${whole(rows)} given rows`;
    facts.push([isRegression ? "Actual mean" : "Actual rate", rows ? `${scoreText(positives / rows)} ${among}` : "no given rows"]);
  }
  const likeliest = tree.leading?.[node].map((at, rank) => step(tree.classes[at], percent(tree.leadingScore[node][rank])));
  const notes = [
    spreading.has(node) && "A row with an unknown value here follows every branch.",
    bayes.has(node) && "Naive Bayes then moves each row's score from this one.",
    fresh.has(node) && "The earlier version has no such node.",
  ];
  byId("node").replaceChildren(
    element("small", "", isLeaf(node) ? `Leaf ${node}` : `Node ${node}, above ${whole(leavesBelow[node])} leaves`),
    element("p", "headline", element("strong", "", scoreText(tree.score[node])), tree.target),
    element("dl", "", ...facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)])),
    element("h4", "", "Who they are, and what each column adds"),
    step("All rows", scoreText(tree.score[0])),
    ...contributionsTo(node),
    ...(likeliest ? [element("h4", "", "Likeliest classes"), ...likeliest] : []),
    ...notes.filter(Boolean).map((note) => element("p", "note", note)),
  );
}

function step(name, value) {
  return element("div", "step", element("span", "", name), element("span", "", value));
}

function contributionsTo(node) {
  // A column's last test on the path already has the words for all of its tests.
  const byColumn = new Map();
  for (const at of pathTo(node)) {
    const column = tree.column[parentOf[at]];
    byColumn.set(column, [at, (byColumn.get(column)?.[1] ?? 0) + tree.score[at] - tree.score[parentOf[at]]]);
  }
  return [...byColumn.values()].map(([at, change]) =>
    step(
      element("span", "", element("b", "", columnOf(at)), " ", phraseOf(at)),
      element("span", change < 0 ? "down" : "up", changeText(change)),
    ),
  );
}

function choose(node) {
  const path = [0, ...pathTo(node)];
  view.chosen = node;
  for (const above of path.slice(0, -1)) view.open[above] = 1;
  if (!view.boxes.some((box) => box.node === node && box.width >= 1)) {
    view.top = path[Math.max(path.length - MAP_LEVELS + (isLeaf(node) ? 0 : 2), 0)];
  }
  relist();
  const [outline, top] = [byId("outline"), view.listed.indexOf(node) * rowHeight()];
  if (top < outline.scrollTop || top + rowHeight() > outline.scrollTop + outline.clientHeight) {
    outline.scrollTop = top - rowHeight() * Math.floor(outline.clientHeight / rowHeight() / 2);
    drawRows();
  }
  drawMap();
  describe(node);
  byId("node").classList.toggle("pinned", node > 0);
}
