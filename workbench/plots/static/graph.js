// The graph view. Whatever a user named reaches the page through `safe`.
const COLOURINGS = { error: "Error so far", own_error: "Error added", blame: "Blame", precision: "Precision", time_ms: "Time (ms)" };
const FACTS = { op: "Operator", ...COLOURINGS, peak: "Largest value", clipped: "Share clipped", shape: "Output", weights: "Weights", engine_layer: "Engine's layer", source_node: "In the source" };
const HUES = { fp32: "#8b929b", tf32: "#999933", fp16: "#1880c4", bf16: "#009e73", int8: "#e69f00", fp8: "#cc79a7" };
const safe = (text = "") => text.replace(/[&<"]/g, (sign) => `&#${sign.charCodeAt()};`);
const each = (list, write) => [...list].map(write).join("");
const figure = (text) => !text ? "" : text > 0 && text < 1e-3 ? (+text).toExponential(1) : (+text).toLocaleString("en", { maximumSignificantDigits: 2 });
const pattern = (item) => `${item.slots ? "module" : "node"}:${item.name}`;

// `state` outlasts a redraw. In the widget, `kernel` is told of clicks that need new work.
function showGraph(host, data, state = {}, kernel = null) {
	const { items, root } = data, nodes = items.slice(0, root), part = (name) => host.querySelector(`.g-${name}`);
	const offered = (key) => nodes.some((node) => key in node) || (key === "blame" && kernel);
	const button = (label) => `<button data-do="${label}">${label}</button>`;
	const words = (one) => typeof one === "string" ? safe(one) : `<a data-go="${one}">${safe(items[one].name)}</a>`;
	host.innerHTML = `<div class="pwb-verdict">${each(data.headline, words)}</div>
		<div class="g-bar"><select class="g-colour" aria-label="Colour">${each(Object.keys(COLOURINGS),
			(key) => `<option value="${key}" ${offered(key) ? "" : "disabled"}>${COLOURINGS[key]}`)}</select>
		<input class="g-search" placeholder="Find a node"><span class="g-count"></span>${each(["Unfold all", "Fold all", "−", "+"], button)}</div>
		<div class="g-bar g-legend"></div><svg class="g-strip" viewBox="0 0 ${root} 1" preserveAspectRatio="none"></svg>
		<div class="g-body"><div class="g-view"><div class="g-sheet"></div></div><div class="g-panel"></div></div>
		<div class="g-bar g-plan"></div><div class="g-chart pwb-quiet"></div>`;
	const [scroller, sheet] = [part("view"), part("sheet")];
	const nearest = (at) => (view.placed.has(at) ? at : nearest(items[at].parent));
	let view, low, high, drawnAt, found = [], turn;

	const level = (value) => Math.min(Math.max(Math.log(value / low) / Math.log(high / low), 0), 1);
	function colour(value, opacity = 0.06 + 0.66 * level(value)) {
		if (state.colour === "precision") return value ? `${HUES[value] ?? "#8a5cd6"}77` : "#0000";
		if (value == Infinity) return "#e02424";
		return value > 0 ? `hsl(${state.colour === "time_ms" ? 205 : 50 - 26 * level(value)} 95% 50% / ${opacity})` : "#0000";
	}

	function fill({ formats, [state.colour]: value }) {
		let done = 0;
		const shares = state.colour === "precision" && formats?.length ? formats : [[value, 1]];
		return `linear-gradient(90deg,${shares.map(([one, share]) => `${colour(one)} 0 ${100 * (done += share)}%`)})`;
	}

	function paint() {
		const key = state.colour, byFormat = key === "precision";
		const values = items.filter((item) => item.label && item[key] > 0 && item[key] < Infinity).map((item) => item[key]);
		high = Math.max(...values, key === "time_ms" ? 1e-6 : 0.01); // so that tiny errors stay pale
		low = Math.max(Math.min(...values, high / 10), high / 1000);
		const swatch = (style, label) => `<span><i style="${style}"></i>${safe(label)}</span>`;
		part("legend").innerHTML = (byFormat ? each(items[root].formats, ([name]) => swatch(`background:${colour(name)}`, name))
			: swatch(`width:70px;background:linear-gradient(90deg,${colour(low)},${colour(high)})`, `${figure(low)} to ${figure(high)} ${data.units[key]}`))
			+ (nodes.some((node) => node[key] == Infinity) ? swatch(`background:${colour(Infinity)}`, "NaN or ∞") : "")
			+ swatch("border:1px solid var(--mark)", "cast or Q/DQ") + swatch("border:1px solid #12a594", "one fused layer");
		part("strip").innerHTML = "<title>Each node, from the inputs to the outputs</title>" + each(nodes, (node, at) =>
			`<rect data-go="${at}" x="${at}" y="${byFormat ? 0 : 0.9 - 0.9 * level(node[key] ?? 0)}" width="${Math.max(0.9, root / 400)}" height="1" fill="${colour(node[key], 1)}"/>`);
		draw();
	}

	// Only what lies near the window is drawn, so that size costs little.
	function draw() {
		const top = (drawnAt = scroller.scrollTop) - 500, bottom = drawnAt + scroller.clientHeight + 500;
		const near = (from, to) => to * state.zoom > top && from * state.zoom < bottom;
		const selected = nearest(state.selected), matches = new Set(found.map(nearest)), notes = new Map();
		const paths = { fused: "", lines: "", chosen: "", arrows: "" };
		for (const { from, to, mark, far, path } of view.curves.filter(({ from, to }) => near(from.y, to.y))) {
			const source = items[from.at], note = far ? `from ${source.op ?? source.label} ${mark}` : mark;
			if (note) notes.set(to, (notes.get(to) ?? new Set()).add(note));
			if (far) continue;
			paths[from.at === selected || to.at === selected ? "chosen" : "lines"] += path;
			paths.arrows += `M${to.x + to.width / 2} ${to.y}l-3.5-6h7z`;
			if (source.fused && source.engine_layer === items[to.at].engine_layer) paths.fused += path;
		}
		const boxes = each(view.placed.values(), (box) => {
			const { at, x, y, width, height, boxes: open } = box, item = items[at], value = item[state.colour];
			if (at === root || !near(y, y + height)) return "";
			if (item.fused) paths.fused += `M${x + 7} ${y + 7}h${width - 14}v${height - 14}h${14 - width}z`;
			const place = `left:${x}px;top:${y}px;width:${width}px`, note = safe([...notes.get(box) ?? []].join(" · "));
			const { op, port, converts, label, slots } = item;
			const flags = { op, port, converts, module: slots && !open, broken: value == Infinity, found: matches.has(at), selected: at === selected };
			const detail = slots ? `${item.count} nodes` : label === op ? item.shape : label;
			return `${open ? `<div class="g-frame" style="${place};height:${height}px"></div>` : ""}
				<button data-at="${at}" title="${safe(item.name)}" class="g-box ${each(Object.keys(flags), (flag) => flags[flag] ? ` g-${flag}` : "")}"
					style="${place};height:${open ? 22 : height}px;background-image:${fill(item)}">
				<b>${slots ? (open ? "▾ " : "▸ ") : ""}${safe(converts ?? op ?? label)}</b><span>${state.colour === "precision" ? safe(value) : figure(value)}</span>
				${open || port ? "" : `<small>${safe(detail)}</small>${item.tag ? `<b class="g-mark">${safe(item.tag)}</b>` : ""}`}</button>
				${note && `<b class="g-mark" title="${note}" style="left:${x + width / 2 + 6}px;top:${y - 19}px">${note}</b>`}`;
		});
		// Strokes in two widths leave one outline around the nodes of a fused layer.
		const strokes = each(Object.entries({ outline: paths.fused, ...paths }), ([name, path]) => `<path class="g-${name}" d="${path}"/>`);
		sheet.innerHTML = `<div style="scale:${state.zoom}"><svg>${strokes}</svg>${boxes}</div>`;
	}

	// Lay out what is open, with this item at that height in the window.
	function arrange(at = state.selected, height = 180) {
		view = compose(data, state.open);
		const all = view.placed.get(root), { x, y, width } = view.placed.get(nearest(at)), { zoom } = state;
		sheet.style.cssText = `width:${(all.width + 70) * zoom}px;height:${all.height * zoom}px`;
		scroller.scrollTo(sheet.offsetLeft + (x + width / 2) * zoom - scroller.clientWidth / 2, y * zoom - height);
	}

	function reveal(at) {
		for (let one = at; one !== root;) state.open.add(one = items[one].parent);
		arrange(state.selected = at);
	}

	function describe() {
		const item = items[state.selected], { name } = item, formats = ["", "fp32", "fp16", "bf16", ...(item.weights || item.slots ? ["int8", "fp8"] : [])];
		const picker = each(formats, (one) => `<option value="${one}" ${state.chosen.get(pattern(item)) === one ? "selected" : ""}>${one || "as it is"}`);
		const facts = each(Object.keys(FACTS).filter((key) => item[key]),
			(key) => `<dt>${FACTS[key]}<dd>${key in data.units ? figure(item[key]) : safe(item[key])}`);
		part("panel").innerHTML = `<b>${safe(name)}</b>
			${data.code && (item.precision || item.slots) ? `<p><label>Run it in <select class="g-format">${picker}</select></label>` : ""}
			<p>${safe(item.cause)}<dl class="pwb-facts">${facts}</dl>`;
		const call = safe(`study.inspect(${JSON.stringify(data.variant)}, ${JSON.stringify(name)})`);
		part("chart").innerHTML = !(item.peak > 0) ? "" : Object.hasOwn(data.histograms, name) ? data.histograms[name]
			: `Its histogram comes with ${kernel ? "a click on it" : `<code>${call}</code>`}.`;
		const code = `study.add(${data.code}, keep=${JSON.stringify(keep()).replaceAll('","', '", "')}))`;
		part("plan").innerHTML = state.chosen.size ? `<code>${safe(code)}</code>${kernel ? button("Add as a row") : ""}${button("Clear")}` : "";
		draw();
	}

	// A later pattern overrules an earlier one.
	const keep = () => Object.fromEntries([...data.kept?.filter(([key]) => !state.chosen.has(key)) ?? [], ...state.chosen]);
	const zoom = (factor) => () => { state.zoom = Math.min(Math.max(state.zoom * factor, 0.2), 2); arrange(); };
	const actions = {
		"Unfold all": () => { state.open = new Set([...items.keys()].slice(root)); arrange(); },
		"Fold all": () => { state.open = new Set([root]); arrange(); },
		"−": zoom(0.7), "+": zoom(1 / 0.7),
		"Add as a row": () => kernel({ keep: Object.entries(keep()) }),
		Clear: () => state.chosen.clear(),
	};
	host.onclick = ({ target }) => {
		const asked = target.closest("[data-at], [data-go], [data-do]")?.dataset, at = Number(asked?.at ?? asked?.go);
		if (!asked) return;
		if (asked.do) actions[asked.do]();
		else if (asked.go) reveal(at);
		else if (items[state.selected = at].slots) {
			state.open.delete(at) || state.open.add(at);
			arrange(at, view.placed.get(at).y * state.zoom - scroller.scrollTop);
		}
		if (items[at]?.peak > 0) kernel?.({ inspect: items[at].name });
		describe();
		sheet.querySelector(`[data-at="${at}"]`)?.focus({ preventScroll: true });
	};
	part("panel").onchange = ({ target: { value } }) => {
		const key = pattern(items[state.selected]);
		state.chosen.delete(key);
		if (value) state.chosen.set(key, value);
		describe();
	};
	part("colour").onchange = ({ target }) => {
		if ((state.colour = target.value) === "blame") kernel?.({ blame: true });
		paint();
	};
	part("search").oninput = ({ target }) => {
		const text = target.value.trim().toLowerCase();
		found = [...nodes.keys()].filter((at) => text && ["name", "op", "module", "source_node"].some((key) => nodes[at][key]?.toLowerCase().includes(text)));
		part("count").textContent = text && `${found.length} found${found.length ? ": press Enter" : ""}`;
		turn = 0;
		draw();
	};
	part("search").onkeydown = ({ key }) => key !== "Enter" || !found.length || (reveal(found[turn++ % found.length]), describe());
	scroller.onscroll = () => Math.abs(scroller.scrollTop - drawnAt) > 300 && draw();

	const first = state.open ? null : data.headline.find(Number.isInteger) ?? 0;
	Object.assign(state, { open: new Set([root]), chosen: new Map(), zoom: 1, colour: "error", ...state });
	part("colour").value = state.colour;
	first === null ? arrange() : reveal(first);
	paint();
	describe();
	// A view in a hidden tab has no size, and cannot scroll until it is shown.
	new ResizeObserver(() => (arrange(), draw())).observe(scroller, { box: "border-box" });
	return describe;
}

function showGraphs() {
	for (const data of document.querySelectorAll(".pwb-graph > script")) showGraph(data.parentNode, JSON.parse(data.textContent));
}
