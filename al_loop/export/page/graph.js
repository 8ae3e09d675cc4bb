// The graph's data and filters. graph_page.py writes the tables, and concatenates these scripts.

const getElement = (id) => document.getElementById(id);

function decompressElement(id) {
  const bytes = Uint8Array.fromBase64(getElement(id).textContent);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

async function loadGraph() {
  const tables = JSON.parse(await decompressElement("tables"));
  // Sentences are most of the file, so each line is parsed only when it is displayed.
  const sentences = (await decompressElement("sentences")).split("\n");
  const nodes = tables.nodes.map(([id, name, type, aliases]) => ({ id, name, type, aliases, degree: 0, searchKey: "" }));
  const edges = tables.edges.map(([head, relation, tail]) => ({
    head: nodes[head],
    relation: tables.relations[relation],
    tail: nodes[tail],
    evidence: [],
  }));
  let minConfidence = 1;
  tables.evidence.forEach(([edge, confidence, authorIndex, documentIndex], index) => {
    const [source, author] = tables.authors[authorIndex];
    const location = tables.documents[documentIndex];
    edges[edge].evidence.push({ confidence, source, author, location, segmentsJson: sentences[index] });
    minConfidence = Math.min(minConfidence, confidence);
  });
  return { nodes, edges, relations: tables.relations, minConfidence };
}

/**
 * Return the edges that pass the filters, each with only its passing evidence, and set each node's
 * `degree` among them. As in the export's own filters, one passing sentence keeps an edge.
 */
function filterEdges(graph, { relation, minConfidence, sources }) {
  const isMatch = (item) => item.confidence >= minConfidence && sources.includes(item.source);
  const edges = [];
  for (const node of graph.nodes) node.degree = 0;
  for (const edge of graph.edges) {
    if ((relation !== undefined && edge.relation !== relation) || !edge.evidence.some(isMatch)) continue;
    edges.push(edge.evidence.every(isMatch) ? edge : { ...edge, evidence: edge.evidence.filter(isMatch) });
    edge.head.degree++;
    edge.tail.degree++;
  }
  return edges;
}

const isSameEdge = (a, b) => a.head === b?.head && a.relation === b.relation && a.tail === b.tail;
const getNeighbour = (edge, node) => (edge.head === node ? edge.tail : edge.head);

/** Return the edges of `node`, with those of one neighbour adjacent and well-connected ones first. */
function getIncidentEdges(edges, node) {
  const incident = edges.filter((edge) => edge.head === node || edge.tail === node);
  const groups = [...Map.groupBy(incident, (edge) => getNeighbour(edge, node))];
  return groups.sort(([a], [b]) => b.degree - a.degree).flatMap(([, group]) => group);
}
