PYTHON ?= python3

.PHONY: lab test lint doctor lowest newest

lab:
	$(PYTHON) run.py lab $(LAB_OPTIONS)

test lint doctor lowest newest:
	$(PYTHON) run.py $@
