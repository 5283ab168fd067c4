"""The sort and the word count that the benchmarks compare with ours.

Its arguments are `sort` or `count`, the input, which is text, and the output directory.
"""

import sys

from pyspark.sql import SparkSession, functions

job, source, target = sys.argv[1:]

spark = SparkSession.builder.getOrCreate()
lines = spark.read.text(source)
if job == "sort":
    result = lines.orderBy("value")
else:
    words = lines.select(functions.explode(functions.split("value", " ")).alias("word"))
    counts = words.where(words.word != "").groupBy("word").count()
    result = counts.select(functions.concat_ws("\t", "word", "count"))
result.write.text(target)
spark.stop()
