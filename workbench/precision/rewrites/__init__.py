"""Other ways to write the same arithmetic. A `Target` names those that its runtime needs."""
