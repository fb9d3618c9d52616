"""What training records about its rows: each column's distribution, and the columns that leak the target."""
