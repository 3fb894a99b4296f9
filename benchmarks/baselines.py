"""What simple methods score on the labs' data. `classify` and `translate` need scikit-learn."""

from __future__ import annotations

import argparse
import math
from collections import Counter, defaultdict
from typing import Any

from dm_labs.data.corpora import Example
from dm_labs.reporting.bleu import bleu
from dm_labs.settings.options import ReadOptions
from dm_labs.tasks import LABS, lab_class
from dm_labs.tokenization.tokens import split_words


def tf_idf(train: list[Example], test: list[Example]) -> tuple[Any, Any]:
    """Over tokens and pairs of tokens."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectors = TfidfVectorizer(
        tokenizer=split_words, token_pattern=None, ngram_range=(1, 2), min_df=2, sublinear_tf=True
    )
    return vectors.fit_transform([text for text, _ in train]), vectors.transform([text for text, _ in test])


def classify(train: list[Example], test: list[Example]) -> str:
    from sklearn.linear_model import LogisticRegression

    known, asked = tf_idf(train, test)
    model = LogisticRegression(C=10, max_iter=1000).fit(known, [label for _, label in train])
    return f"TF-IDF with logistic regression: accuracy {model.score(asked, [label for _, label in test]):.4f}"


def translate(train: list[Example], test: list[Example]) -> str:
    known, asked = tf_idf(train, test)
    outputs = [train[(known @ row.toarray()[0]).argmax()][1] for row in asked]
    return f"the translation of the most similar training sentence: BLEU {bleu(outputs, [t for _, t in test])}"


def tag(train: list[Example], test: list[Example]) -> str:
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for words, tags in train:
        for word, label in zip(words, tags):
            seen[word.lower()][label] += 1
    overall = Counter(label for _, tags in train for label in tags)
    pairs = [pair for words, tags in test for pair in zip(words, tags)]
    right = sum(seen.get(word.lower(), overall).most_common(1)[0][0] == label for word, label in pairs)
    return f"each word's most frequent tag: accuracy {right / len(pairs):.4f}"


def generate(train: list[Example], test: list[Example]) -> str:
    text, held, order = train[0][0], test[0][0], 5
    runs = Counter(text[i : i + n] for n in range(1, order + 1) for i in range(len(text) - n + 1))
    totals: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    for run, count in runs.items():
        totals[run[:-1]] += count
        kinds[run[:-1]] += 1
    loss = 0.0
    for i in range(1, len(held)):
        p = 1 / (kinds[""] + 1)
        for context in (held[i - n : i] for n in range(min(order, i + 1))):
            if totals[context]:
                p = (runs[context + held[i]] + kinds[context] * p) / (totals[context] + kinds[context])
        loss -= math.log(p)
    return f"character {order}-grams, Witten-Bell smoothing: loss {loss / (len(held) - 1):.4f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", choices=LABS)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--test", nargs="+", help="default: the part that `train` holds out")
    arguments = parser.parse_args()
    train = lab_class(arguments.lab).read(arguments.data, ReadOptions())
    if arguments.test:
        test = lab_class(arguments.lab).read(arguments.test, ReadOptions())
    else:
        train, test = lab_class(arguments.lab).split(train, 0)
    print({"classify": classify, "translate": translate, "tag": tag, "generate": generate}[arguments.lab](train, test))
