"""Writes a Parquet table to a directory of a store, and then reads and hashes it until it is killed."""

import sys

from pyspark.sql import SparkSession, functions

(directory,) = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
numbers = spark.range(8_000_000, numPartitions=16)
numbers.select(functions.xxhash64("id").alias("hash")).write.parquet(directory)
while True:
    hashes = spark.read.parquet(directory).selectExpr("sha2(string(hash), 512) AS digest")
    hashes.agg(functions.max("digest")).collect()
