"""An export is written apart, loaded again and held against its row before it is handed over."""
