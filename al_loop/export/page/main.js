// Holds the page's state, and renders each panel when that state changes.

const MAX_MATCH_COUNT = 50;
const TABLE_ROW_COUNT = 25;
const EVIDENCE_ITEM_COUNT = 3;

const graph = await loadGraph();
const state = { edges: [], rankedNodes: [], node: null, incidentEdges: [], edge: null, diagramPage: 0 };

/** Call `render`, and restore the focus if it replaced the focused control. */
function preserveFocus(render) {
  const element = document.activeElement;
  const label = element.getAttribute("aria-label");
  render();
  if (element.isConnected || !label) return;
  document.querySelector(`[aria-label="${CSS.escape(label)}"]`)?.focus({ preventScroll: true });
}

function applyFilters() {
  const threshold = getElement("confidence").valueAsNumber;
  state.edges = filterEdges(graph, {
    relation: graph.relations[getElement("relation").value],
    minConfidence: threshold / 100,
    sources: new FormData(getElement("filters")).getAll("source"),
  });
  state.rankedNodes = graph.nodes.toSorted((a, b) => b.degree - a.degree);
  const nodeCount = state.rankedNodes.findLastIndex((node) => node.degree) + 1;
  const prefix = state.edges.length < graph.edges.length ? `${formatCount(state.edges.length)} of ` : "";
  getElement("summary").textContent = `${prefix}${formatPlural(graph.edges.length, "fact")} · ${formatEntityCount(nodeCount)}`;
  getElement("threshold").textContent = `≥ ${threshold}%`;
  showNode();
}

const formatEntityCount = (count) => `${formatCount(count)} ${count === 1 ? "entity" : "entities"}`;

/** Show the node that the URL names, or else the one with the most facts. */
function showNode() {
  const id = new URLSearchParams(location.hash.slice(1)).get("entity");
  const node = (state.node = graph.nodes.find((each) => each.id === id) ?? state.rankedNodes[0]);
  state.incidentEdges = getIncidentEdges(state.edges, node);
  getElement("entity").textContent = node.name;
  const aliases = node.aliases.length && ["also ", node.aliases.map((alias, index) => [index && ", ", h("bdi", alias)])];
  const details = [node.type && h("bdi", node.type), formatPlural(node.degree, "fact"), aliases].filter(Boolean);
  setChildren(getElement("entity-details"), details.map((detail, index) => [index && " · ", detail]));
  selectEdge(state.incidentEdges.find((edge) => isSameEdge(edge, state.edge)) ?? state.incidentEdges[0]);
  showMatches();
  showTable(0);
}

/** Show the evidence of `edge`, and the page of the diagram that contains it. */
function selectEdge(edge) {
  state.edge = edge;
  const indices = splitByDirection(state.incidentEdges, state.node).map((edges) => edges.indexOf(edge));
  showDiagram(Math.floor(Math.max(0, ...indices) / DIAGRAM_ROW_COUNT));
  showEvidence(0);
}

function showMatches() {
  const query = getElement("query").value;
  const matches = searchNodes(state.rankedNodes, query);
  const count = matches.length ? formatEntityCount(matches.length) : "No entity matches";
  const limit = matches.length > MAX_MATCH_COUNT ? `${query.trim() ? "Best" : "Top"} ${MAX_MATCH_COUNT} of ` : "";
  getElement("match-count").textContent = limit + count;
  const renderMatch = (node) => {
    const attributes = { href: formatNodeHash(node), title: node.name, "aria-current": node === state.node };
    const degree = h("span.hint", { "aria-label": formatPlural(node.degree, "fact") }, formatCount(node.degree));
    return h("li", h("a", attributes, h("bdi", node.name), node.type && h("small", h("bdi", node.type)), degree));
  };
  setChildren(getElement("matches"), matches.slice(0, MAX_MATCH_COUNT).map(renderMatch));
}

function showDiagram(pageIndex) {
  state.diagramPage = pageIndex;
  const container = getElement("diagram");
  const sides = splitByDirection(state.incidentEdges, state.node);
  const rowCount = Math.max(...sides.map((edges) => edges.length));
  preserveFocus(() => {
    const bounds = renderPager(getElement("diagram-pager"), "neighbours", rowCount, DIAGRAM_ROW_COUNT, pageIndex, showDiagram);
    if (!rowCount) {
      setChildren(container, h("p.empty", "No fact about this entity passes the filters."));
      return;
    }
    drawDiagram(container, state.node, sides.map((edges) => edges.slice(...bounds)), state.edge, (edge) => {
      selectEdge(edge);
      getElement("evidence").scrollIntoView({ block: "nearest" });
    });
  });
}

function showEvidence(pageIndex) {
  const panel = getElement("evidence");
  panel.hidden = !state.edge;
  if (!state.edge) return;
  const { evidence } = state.edge;
  const pager = h(".pager");
  const bounds = renderPager(pager, "sentences", evidence.length, EVIDENCE_ITEM_COUNT, pageIndex, showEvidence);
  const heading = h(".heading", renderFactTitle(state.edge), h("p.hint", formatPlural(evidence.length, "sentence")), pager);
  preserveFocus(() => setChildren(panel, heading, h("ul", evidence.slice(...bounds).map(renderEvidenceItem))));
}

function showTable(pageIndex) {
  const showsAll = getElement("all-facts").checked;
  const edges = showsAll ? state.edges : state.incidentEdges;
  const title = formatPlural(edges.length, "fact");
  setChildren(getElement("table-title"), title, !showsAll && [" about ", h("bdi", state.node.name)]);
  const showRowEvidence = (edge) => {
    selectEdge(edge);
    getElement("evidence").focus();
  };
  preserveFocus(() => {
    const bounds = renderPager(getElement("table-pager"), "rows", edges.length, TABLE_ROW_COUNT, pageIndex, showTable);
    setChildren(document.querySelector("tbody"), edges.slice(...bounds).map((edge) => renderFactRow(edge, showRowEvidence)));
  });
  document.querySelector("table").hidden = !edges.length;
}

function handleSearchKey(event) {
  const controls = [getElement("query"), ...getElement("matches").querySelectorAll("a")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (step) {
    event.preventDefault();
    controls[controls.indexOf(event.target) + step]?.focus();
  } else if (event.key === "Enter" && event.target === controls[0]) controls[1]?.click();
}

function startPage() {
  const main = document.querySelector("main");
  main.hidden = false;
  getElement("loading").remove();
  if (!graph.edges.length) {
    const advice = "The export prints how many pairs it left out, and why. More rounds, reviews or a lower --min-confidence can admit them.";
    main.replaceWith(h("main.blank", renderEmptyState("This graph has no facts", h("p", advice))));
    return;
  }
  indexNodes(graph.nodes);
  const options = graph.relations.map((name, index) => h("option", { value: index }, name));
  getElement("relation").append(...options.sort((a, b) => a.text.localeCompare(b.text)));
  getElement("confidence").min = graph.minConfidence < 0.5 ? 0 : 50;

  getElement("filters").addEventListener("input", applyFilters);
  getElement("all-facts").addEventListener("input", () => showTable(0));
  getElement("query").addEventListener("input", () => {
    showMatches();
    getElement("matches").scrollTop = 0;
  });
  document.querySelector("search").addEventListener("keydown", handleSearchKey);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === getElement("query") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    getElement("query").focus();
    getElement("query").select();
  });
  addEventListener("hashchange", () => {
    showNode();
    getElement("entity").focus();
  });
  applyFilters();

  let diagramWidth = getElement("diagram").clientWidth;
  new ResizeObserver(([{ target }]) => {
    if (target.clientWidth === diagramWidth) return;
    diagramWidth = target.clientWidth;
    requestAnimationFrame(() => showDiagram(state.diagramPage));
  }).observe(getElement("diagram"));
}

startPage();
