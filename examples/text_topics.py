"""Find topics and train a classifier with scikit-learn. Nothing here knows of msparse.

python examples/text_topics.py [FOLDER]
python -m msparse run --report examples/text_topics.py [FOLDER]

FOLDER has a subfolder of text files for each class. Without it, the texts are generated.
"""

import argparse
from typing import Any

import numpy as np
from sklearn.datasets import load_files
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

CLASSES, WORDS = 8, 20_000


def generated_texts(count: int) -> tuple[list[str], np.ndarray]:
    """Words follow Zipf's law. A tenth of each text comes from its class's own ranking."""
    random, labels = np.random.default_rng(0), np.arange(count) % CLASSES
    ranks = (WORDS ** random.random((count, 100))).astype(int)
    ranks[:, :10] += 1000 * (1 + labels[:, None])
    return [" ".join(f"w{rank % WORDS}" for rank in text) for text in ranks.tolist()], labels


def analyse(features: Any, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Each topic's leading words, and the accuracy on a quarter of the texts, held out."""
    topics = NMF(CLASSES, random_state=0).fit(features).components_
    is_held_out = np.random.default_rng(0).random(len(labels)) < 0.25
    classifier = LogisticRegression().fit(features[~is_held_out], labels[~is_held_out])
    return np.argsort(-topics)[:, :5], classifier.score(features[is_held_out], labels[is_held_out])


def main() -> None:
    parser = argparse.ArgumentParser(description="Topics and a classifier for texts.")
    parser.add_argument("folder", nargs="?", help="of texts, with a subfolder for each class")
    parser.add_argument("--texts", type=int, default=30_000, help="to generate (default: 30000)")
    options = parser.parse_args()
    if options.folder:
        files = load_files(options.folder, encoding="utf-8", decode_error="replace")
        texts, labels = files.data, files.target
    else:
        texts, labels = generated_texts(options.texts)
    vectorizer = TfidfVectorizer()
    leading, accuracy = analyse(vectorizer.fit_transform(texts), labels)
    print(f"accuracy {accuracy:.1%}")
    for words in vectorizer.get_feature_names_out()[leading]:
        print("topic:", *words)


if __name__ == "__main__":
    main()
