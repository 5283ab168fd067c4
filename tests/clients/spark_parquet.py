"""Writes numbers to a store as Parquet, and writes their sums by last digit from what it reads back.

Its arguments are a directory, the number of rows, and optionally a local file. While that file
exists, the tasks that write wait.
"""

import os
import sys
import time

from pyspark.sql import SparkSession, functions

directory, rows, *hold = sys.argv[1:]


def wait(partition):
    while os.path.exists(hold[0]):
        time.sleep(0.1)
    return partition


spark = SparkSession.builder.getOrCreate()
numbers = spark.range(int(rows), numPartitions=4)
if hold:
    numbers = numbers.rdd.mapPartitions(wait).toDF(numbers.schema)
digits = numbers.withColumn("digit", numbers.id % 10)
digits.withColumn("hash", functions.xxhash64("id")).write.parquet(f"{directory}/numbers")
sums = spark.read.parquet(f"{directory}/numbers").groupBy("digit").sum("id")
sums.coalesce(1).sortWithinPartitions("digit").write.csv(f"{directory}/sums")
spark.stop()
