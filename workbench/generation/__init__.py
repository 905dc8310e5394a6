"""Greedy decoding that runs the whole prefix again for each token."""
