"""Has Spark write the flights table to a URL as Parquet, and compares a query with pandas."""

import sys
from pathlib import Path

import pandas
from pyspark.sql import SparkSession

csv, url = Path(sys.argv[1]).absolute(), sys.argv[2]
spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
flights = spark.read.csv(csv.as_uri(), header=True, inferSchema=True)
flights.write.partitionBy("month").parquet(url)

stored = spark.read.parquet(url)
miles = dict(stored.groupBy("carrier").sum("distance").collect())
assert miles == pandas.read_csv(csv).groupby("carrier")["distance"].sum().to_dict(), miles
print(stored.count())
