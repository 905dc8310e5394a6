// Only JupyterLab and Notebook 7 give a widget its notebook. Elsewhere this does nothing.
function render({ model }) {
	function write() {
		const cells = model.widget_manager?.context?.model?.cells;
		const data = model.get("bundle");
		if (!cells || !data["text/html"]) return;
		for (const { outputs } of cells) {
			for (let at = 0; at < (outputs?.length ?? 0); at++) {
				const page = [outputs.get(at).data["text/html"] ?? ""].flat().join("");
				if (page.includes(model.get("key")) && page !== data["text/html"]) {
					outputs.set(at, { output_type: "display_data", data, metadata: {} });
				}
			}
		}
	}

	model.on("change:bundle", write);
	write();
}

export default { render };
