function render({ model, el }) {
	el.className += " pwb pwb-graph";
	let data, state, describe;
	function draw() {
		const before = data?.key;
		if (!(data = JSON.parse(model.get("graph") || "null"))) return el.replaceChildren();
		if (data.key !== before) state = {};
		data.histograms = model.get("histograms");
		describe = showGraph(el, data, state, data.live && ((content) => model.send(content)) || null);
	}
	model.on("change:graph", draw);
	model.on("change:histograms", () => data && ((data.histograms = model.get("histograms")), describe()));
	draw();
}

export default { render };
