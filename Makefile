PYTHON ?= python3

.PHONY: lab test lint lowest

lab:
	$(PYTHON) run.py lab $(LAB_OPTIONS)

test lint lowest:
	$(PYTHON) run.py $@
