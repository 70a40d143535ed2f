"""Fast similarity search in PostgreSQL."""

# setup.py imports this package with only its build requirements installed: import nothing here
# that needs NumPy or psycopg.
