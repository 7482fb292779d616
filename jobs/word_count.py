"""Count the words in text files, which all ranks can read, and print the commonest.

mpiexec -n 9 python jobs/word_count.py FILE...
"""

import re
import sys
from collections import Counter
from pathlib import Path

import codedla


def count(file: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", Path(file).read_text(encoding="utf-8").casefold()))


def main(pool: codedla.Pool) -> None:
    counts = codedla.map_reduce(pool, count, lambda word, counts: sum(counts), sys.argv[1:])
    for word, times in sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:10]:
        print(times, word)
    print(pool.report())


codedla.run(main, timeout=600)
