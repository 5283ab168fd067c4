"""Prints the rows of one DuckDB query as JSON."""

import json
import sys

import duckdb

print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))
