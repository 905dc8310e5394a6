function render({ model, el }) {
	function draw() {
		const sorted = el.querySelector("th[aria-sort]");
		el.innerHTML = model.get("value");
		const again = [...el.querySelectorAll("th")].find((th) => th.textContent === sorted?.textContent);
		if (!again) return;
		sortByHeading(again);
		if (sorted.getAttribute("aria-sort") === "descending") sortByHeading(again);
	}

	function act({ target }) {
		const picked = target.closest("[data-pick]");
		if (target.closest("th")) sortByHeading(target.closest("th"));
		else if (picked) model.send({ ...picked.dataset, picked: picked.dataset.pick });
		else if (target.matches(".pwb-copy")) {
			const code = el.querySelector("pre");
			getSelection().selectAllChildren(code);
			navigator.clipboard?.writeText(code.textContent).then(() => (target.textContent = "Copied"));
		}
	}

	el.addEventListener("click", act);
	el.addEventListener("keydown", (event) => event.key === "Enter" && act(event));
	model.on("change:value", draw);
	draw();
}

export default { render };
