// The texts whose contrast with what lies behind them is under WCAG's 4.5, but for those in a variant's colour.
() => {
	const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
	function paint(colour) {
		pen.fillStyle = colour;
		pen.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	}
	const ground = (part) => part && (ground(part.parentElement), paint(getComputedStyle(part).backgroundColor));
	return [...document.body.querySelectorAll("*")].flatMap((part) => {
		const text = part.matches("input[type=text]") || [...part.childNodes].some((node) => node.data?.trim());
		if (!text || !part.getClientRects().length || part.closest(":disabled, .pwb-dot, .annotation, .textpoint")) return [];
		const style = getComputedStyle(part);
		const ratio = ground(part) / paint(part.ownerSVGElement ? style.fill : style.color);
		return Math.max(ratio, 1 / ratio) < 4.5 ? `${part.outerHTML.slice(0, 200)}: ${ratio}` : [];
	});
}
