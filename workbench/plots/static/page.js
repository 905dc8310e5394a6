// What the report and the widget both do in the browser.

async function loadPlotly(packed) {
	const zipped = await fetch(`data:application/gzip;base64,${packed}`);
	const source = new Response(zipped.body.pipeThrough(new DecompressionStream("gzip")));
	// Where the page has RequireJS, parts of plotly.js would hand themselves to its `define`.
	const url = URL.createObjectURL(new Blob(["let define;", await source.blob()], { type: "text/javascript" }));
	await import(url);
	URL.revokeObjectURL(url);
	return globalThis.Plotly;
}

function sortByHeading(heading) {
	const descending = heading.getAttribute("aria-sort") === "ascending";
	for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
	heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
	const key = (row) => {
		const cell = row.cells[heading.cellIndex];
		const value = cell.dataset.value;
		return value === undefined ? cell.textContent : Number(value.replace("inf", "Infinity"));
	};
	const body = heading.closest("table").tBodies[0];
	const rows = [...body.rows].sort((first, second) => {
		const [a, b] = [key(first), key(second)];
		// An empty cell stays last in either direction.
		if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
		const order = typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : (a > b) - (a < b);
		return descending ? -order : order;
	});
	body.append(...rows);
}
