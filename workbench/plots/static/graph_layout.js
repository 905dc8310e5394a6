// Composes the modules' layouts, for whichever of them are open.
const NODE = { width: 168, height: 38 }, GAP = { x: 16, y: 28 }, FRAME = { side: 14, top: 40, bottom: 14 };

// Each slot moves right until it clears its row's last one. Slots that were in line stay so.
function measure(items, open, at) {
	if (!open.has(at)) return { at, ...NODE, height: items[at].port ? 24 : NODE.height };
	const boxes = items[at].slots.map(([child, column, row]) => (
		{ ...(child < 0 ? { width: 0, height: 0 } : measure(items, open, child)), column, row }));
	const ends = [], rows = [];
	let shift = 0, left = Infinity, right = -Infinity, y = FRAME.top;
	for (const [column, inLine] of Map.groupBy(boxes, (box) => box.column)) {
		for (const { row, width } of inLine) shift = Math.max(shift, (ends[row] ?? -Infinity) + width / 2 - column);
		for (const box of inLine) {
			box.x = column + shift - box.width / 2;
			ends[box.row] = box.x + box.width + GAP.x;
			left = Math.min(left, box.x);
			right = Math.max(right, box.x + box.width);
			rows[box.row] = { height: Math.max(rows[box.row]?.height ?? 0, box.height) };
		}
	}
	for (const row of rows) [row.y, y] = [y, y + row.height + GAP.y];
	for (const box of boxes) Object.assign(box, { x: box.x - left + FRAME.side, y: rows[box.row].y });
	return { at, boxes, rows, width: right - left + 2 * FRAME.side, height: y - GAP.y + FRAME.bottom };
}

// The box of each item in sight, and a curve for each wire between two of them.
function compose({ items, wires, root }, open) {
	const placed = new Map(), curves = new Map();
	(function place(box, x, y) {
		placed.set(box.at, Object.assign(box, { x, y }));
		for (const child of box.boxes ?? []) {
			child.rowEnd = y + child.y + box.rows[child.row].height;
			place(child, x + child.x, y + child.y);
		}
	})(measure(items, open, root), 0, 0);
	placed.delete(undefined);
	const lineage = (at) => (at === root ? [] : [...lineage(items[at].parent), at]);
	const inSight = (at) => lineage(at).filter((one) => placed.has(one));
	const middle = (box) => box.x + box.width / 2;
	for (const [source, target, mark, far] of wires) {
		const [from, to] = [inSight(source), inSight(target)], key = `${from.at(-1)} ${to.at(-1)}`;
		if (from.at(-1) === to.at(-1)) continue;
		if (curves.has(key)) { curves.get(key).mark ||= mark; continue; }
		const [first, last] = [placed.get(from.at(-1)), placed.get(to.at(-1))];
		// A run is [x, top, bottom]. Wires bend only between rows, so they cross no box.
		const runs = [[middle(first), first.y + first.height, first.rowEnd]];
		const bends = (module, a, b) => (items[module].routes[`${a} ${b}`] ?? [])
			.map((slot) => placed.get(module).boxes[slot]).map((box) => [box.x, box.y, box.rowEnd]);
		const parts = from.findIndex((at, depth) => at !== to[depth]);
		for (let depth = from.length - 1; depth > parts; depth--) {
			runs.push(...bends(from[depth - 1], from[depth], -1));
			runs.at(-1)[2] = placed.get(from[depth - 1]).rowEnd;
		}
		runs.push(...bends(from[parts - 1] ?? root, from[parts], to[parts]));
		const entering = [[middle(last), last.y, last.y]];
		for (let depth = to.length - 1; depth > parts; depth--) {
			entering.unshift(...bends(to[depth - 1], -1, to[depth]));
			entering[0][1] = placed.get(to[depth - 1]).y;
		}
		runs.push(...entering);
		const path = runs.map(([x, top, bottom], at) => {
			if (!at) return `M${x} ${top}V${bottom}`;
			const [before, , above] = runs[at - 1], half = (above + top) / 2;
			return `${x === before ? "" : `C${before} ${half} ${x} ${half} ${x} ${top}`}V${bottom}`;
		}).join("");
		curves.set(key, { from: first, to: last, mark, far, path });
	}
	return { placed, curves: [...curves.values()] };
}
