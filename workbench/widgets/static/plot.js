// One copy of plotly.js serves the page. Whoever needs it first asks its own kernel for it.
const ASK_AGAIN_MS = 5000;
const library = (globalThis.precisionWorkbenchPlotly ??= { askedAt: 0, arrived: false });
library.ready ??= new Promise((resolve) => (library.resolve = resolve));

// What a point stands for, as text. A heatmap of many cells gives the keys that they share in
// `meta`, and each cell's own last in its `customdata`.
function keys({ points: [{ data, customdata }] }) {
	if (data.meta) return [...data.meta, String(customdata.at(-1))];
	return typeof customdata?.[0] === "string" ? customdata : undefined;
}

function render({ model, el }) {
	el.classList.add("pwb-plot");
	const message = el.appendChild(document.createElement("p"));
	const plot = el.appendChild(document.createElement("div"));
	message.className = "pwb-hint";
	let plotly, listening = false, closed = false;

	function ask() {
		if (library.arrived || Date.now() - library.askedAt < ASK_AGAIN_MS) return;
		library.askedAt = Date.now();
		model.send({ want: "plotly" });
	}

	function receive(content) {
		if (library.arrived) return;
		library.arrived = true;
		library.resolve(loadPlotly(content.plotly));
	}

	async function draw() {
		const text = model.get("figure");
		message.textContent = model.get("message");
		message.hidden = !message.textContent;
		plot.hidden = !text;
		if (!text) return;
		const figure = JSON.parse(text);
		plot.style.height = `${figure.layout.height}px`;
		plotly = await library.ready;
		// A plot with no width is out of sight; it is drawn when it gets one.
		if (closed || !plot.clientWidth || text !== model.get("figure")) return;
		figure.layout.width = plot.clientWidth;
		await plotly.react(plot, figure);
		if (closed || listening) return;
		listening = true;
		plot.on("plotly_click", (event) => keys(event) && model.send({ clicked: keys(event) }));
		plot.on("plotly_hover", (event) => el.classList.toggle("pwb-clickable", !!keys(event)));
	}

	let width = 0;
	const resizing = new ResizeObserver(() => {
		if (el.clientWidth && el.clientWidth !== width) requestAnimationFrame(draw);
		width = el.clientWidth;
	});
	// The kernel that was asked may have gone before it answered.
	const asking = setInterval(ask, ASK_AGAIN_MS);
	model.on("msg:custom", receive);
	model.on("change:figure change:message", draw);
	resizing.observe(el);
	ask();
	return () => {
		closed = true;
		clearInterval(asking);
		resizing.disconnect();
	};
}

export default { render };
