"""Queries the flights in a store on a Spark cluster, checks that with pandas, and prints its time."""

import sys
import time

import pandas
from pyspark.sql import SparkSession

master, url, csv = sys.argv[1:]
spark = SparkSession.builder.master(master).config("spark.ui.enabled", "false").getOrCreate()
began = time.monotonic()
flights = spark.read.csv(url, header=True, inferSchema=True)
miles = dict(flights.groupBy("carrier").sum("distance").collect())
print(time.monotonic() - began)
assert miles == pandas.read_csv(csv).groupby("carrier")["distance"].sum().to_dict(), miles
spark.stop()
