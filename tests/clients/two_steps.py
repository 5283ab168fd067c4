"""An mrjob script that knows nothing of Tenantry: it groups words by how often they occur."""

from mrjob.job import MRJob
from mrjob.step import MRStep


class WordsByCount(MRJob):
    SORT_VALUES = True

    def split(self, _, line):
        self.increment_counter("Words", "Lines")
        for word in line.split():
            yield word, 1

    def add(self, word, counts):
        yield word, sum(counts)

    def swap(self, word, count):
        yield count, word

    def gather(self, count, words):
        yield count, list(words)

    def steps(self):
        return [
            MRStep(mapper=self.split, combiner=self.add, reducer=self.add),
            MRStep(mapper=self.swap, reducer=self.gather),
        ]


if __name__ == "__main__":
    WordsByCount.run()
