"""Recipes that round a weight with regard to the inputs that it meets: AWQ and GPTQ."""
