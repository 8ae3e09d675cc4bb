// Draws one node and its neighbours. Lines are SVG, and labels are HTML elements placed over them.
// Heads precede the centre and tails follow it: left to right if wide, and top to bottom if narrow.

const DIAGRAM_ROW_COUNT = 8; // Per side and page.
const ROW_HEIGHT = 44;
const MIN_WIDE_WIDTH = 720;

function createSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Centre `element` vertically on `y`, in a box from `left` to `right` in either order. */
function positionElement(element, [left, right], y, alignment = "center") {
  const box = h(".box", element);
  const [x, width] = [Math.min(left, right), Math.abs(right - left)];
  Object.assign(box.style, { left: `${x}px`, width: `${width}px`, top: `${y}px`, justifyContent: alignment });
  return box;
}

const formatCurve = (x1, y1, x2, y2) => `C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;

/**
 * A layout has a `height`, the `centre` box, and for each side (0 for heads, 1 for tails) the x
 * ranges of its labels and nodes, the y of a row, and the path from the centre to a row's label.
 */
function computeWideLayout(width, counts) {
  const height = Math.max(...counts, 3) * ROW_HEIGHT + 8;
  const centreWidth = Math.min(180, width * 0.16);
  const sideCount = counts.filter(Boolean).length;
  const sideWidth = Math.min(620, (width - centreWidth) / sideCount);
  const left = (width - centreWidth - sideCount * sideWidth) / 2 + (counts[0] ? sideWidth : 0);
  const centre = { range: [left, left + centreWidth], y: height / 2 };
  const sides = counts.map((count, side) => {
    const getX = (fraction) => centre.range[side] + (side ? 1 : -1) * fraction * sideWidth;
    return {
      labelRange: [getX(0.15), getX(0.49)],
      nodeRange: [getX(0.57), getX(1)],
      getY: (row) => centre.y + (row - (count - 1) / 2) * ROW_HEIGHT,
      formatStem: (y) => `M${getX(0)} ${centre.y}H${getX(0.02)}${formatCurve(getX(0.02), centre.y, getX(0.15), y)}`,
    };
  });
  return { height, centre, sides };
}

function computeNarrowLayout(width, counts) {
  const gap = 16;
  const centre = { range: [0, Math.min(width, 260)], y: (counts[0] + 0.5) * ROW_HEIGHT + (counts[0] && gap) };
  const sides = counts.map((_, side) => {
    const sign = side ? 1 : -1;
    return {
      labelRange: [28, width * 0.44],
      nodeRange: [width * 0.51, width],
      getY: (row) => (side ? centre.y + gap + (row + 1) * ROW_HEIGHT : (row + 0.5) * ROW_HEIGHT),
      formatStem: (y) => `M16 ${centre.y + sign * 22}V${y - sign * 12}Q16 ${y} 28 ${y}`,
    };
  });
  return { height: centre.y + (counts[1] + 0.5) * ROW_HEIGHT + (counts[1] && gap), centre, sides };
}

/** Return the incoming and the outgoing edges of `node`. */
const splitByDirection = (edges, node) => ["tail", "head"].map((role) => edges.filter((edge) => edge[role] === node));

function renderNodeLink(node, role) {
  const attributes = { href: formatNodeHash(node), title: node.name, class: `node ${role}` };
  const degree = node.degree > 1 && h("small", { "aria-label": formatPlural(node.degree, "fact") }, formatCount(node.degree));
  return h("a", attributes, h("bdi", node.name), degree);
}

/** Draw `node` with `edgesBySide`, the result of `splitByDirection` limited to one page. */
function drawDiagram(container, node, edgesBySide, selectedEdge, selectEdge) {
  const width = container.clientWidth;
  const computeLayout = width < MIN_WIDE_WIDTH ? computeNarrowLayout : computeWideLayout;
  const { height, centre, sides } = computeLayout(width, edgesBySide.map((edges) => edges.length));
  const svg = createSvg("svg", { width, height, "aria-hidden": "true" }, ...["arrow", "selected-arrow"].map(renderMarker));
  const labels = [];
  let selectedLine, centreRole = "";
  edgesBySide.forEach((edges, side) => {
    const { labelRange, nodeRange, getY, formatStem } = sides[side];
    let row = 0;
    for (const [neighbour, group] of Map.groupBy(edges, (edge) => getNeighbour(edge, node))) {
      const nodeY = getY(row + (group.length - 1) / 2);
      let role = "";
      for (const edge of group) {
        const y = getY(row++);
        const d = `${formatStem(y)}H${labelRange[1]}${formatCurve(labelRange[1], y, nodeRange[0], nodeY)}`;
        const line = renderLine(edge, d, side);
        line.onclick = () => selectEdge(edge);
        svg.append(line);
        const isSelected = isSameEdge(edge, selectedEdge);
        if (isSelected) [selectedLine, centreRole, role] = side ? [line, "head", "tail"] : [line, "tail", "head"];
        const attributes = { type: "button", title: edge.relation, "aria-label": formatFact(edge), "aria-pressed": `${isSelected}` };
        const button = h("button.relation", { ...attributes, onclick: line.onclick }, h("bdi", edge.relation));
        labels.push(positionElement(button, labelRange, y));
      }
      labels.push(positionElement(renderNodeLink(neighbour, role), nodeRange, nodeY, nodeRange[0] < nodeRange[1] ? "start" : "end"));
    }
  });
  if (selectedLine) {
    selectedLine.classList.add("selected");
    svg.append(selectedLine); // Last, so that it is drawn over the lines that share its stem.
  }
  const centreLabel = h("span", { class: `node centre ${centreRole}`, title: node.name }, h("bdi", node.name));
  setChildren(container, svg, labels, positionElement(centreLabel, centre.range, centre.y));
}

/** The path `d` starts at the centre, so an incoming edge (`side` 0) has its arrow at the start. */
function renderLine(edge, d, side) {
  const line = createSvg("path", { d, class: `line ${edge.evidence[0].source} ${side ? "outgoing" : "incoming"}` });
  return createSvg("g", { class: "edge" }, createSvg("path", { d, class: "hit-area" }), line);
}

function renderMarker(id) {
  const size = { markerUnits: "userSpaceOnUse", markerWidth: 9, markerHeight: 10, refX: 8, refY: 5 };
  return createSvg("marker", { id, orient: "auto-start-reverse", ...size }, createSvg("path", { d: "M0 0L9 5L0 10Z" }));
}
