"""The search for the fastest real engine within a budget."""
