"""How much a pretrained model knows of everyday things: logistic regression on its frozen features of CIFAR-10.

    python benchmarks/pretraining_probe.py CIFAR MODEL...

CIFAR holds train/ and test/, each with a folder for each class. The regression learns from 220 random training
images of each class, enlarged to the model's own input size. Cross-validation on those chooses its penalty.
"""

import argparse
import random
from pathlib import Path

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import visionmlp
from visionmlp.benchmark.results import markdown_table

IMAGES_A_CLASS = 220


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    train, test = [], sorted(arguments.cifar.glob("test/*/*"))
    for folder in sorted(arguments.cifar.glob("train/*/")):
        # The names begin with a subclass, such as alley_cat, so the first files are no fair sample.
        train += random.Random(0).sample(sorted(folder.iterdir()), IMAGES_A_CLASS)
    rows = []
    for model in arguments.models:
        features = visionmlp.embed(model, train + test).embeddings
        labels = [path.parent.name for path in train + test]
        search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.01, 0.03, 0.1]}, cv=3)
        probe = make_pipeline(StandardScaler(), search)
        probe.fit(features[: len(train)], labels[: len(train)])
        accuracy = probe.score(features[len(train) :], labels[len(train) :])
        rows.append({"Model": model, "Test images": f"{len(test):,}", "Accuracy, %": f"{100 * accuracy:.1f}"})
    print(markdown_table(rows, 1))


if __name__ == "__main__":
    main()
