"""The data sets that have a name."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.config.yaml_files import read_yaml
from visionmlp.core.errors import UserError
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.arrays import read_npz, rows_as_samples
from visionmlp.data.sources.cifar import read_cifar
from visionmlp.data.sources.downloads import Published, data_folder, fetch
from visionmlp.data.sources.idx import idx_manifest, read_idx

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_FASHION_HOME = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
_MNIST_HOME = "https://ossci-datasets.s3.amazonaws.com/mnist"
_CIFAR_HOME = "https://www.cs.toronto.edu/~kriz"
_MEDMNIST_HOME = "https://zenodo.org/records/10519652/files"

_IDX_NAMES = {
    ("train", "images"): "train-images-idx3-ubyte.gz",
    ("train", "labels"): "train-labels-idx1-ubyte.gz",
    ("test", "images"): "t10k-images-idx3-ubyte.gz",
    ("test", "labels"): "t10k-labels-idx1-ubyte.gz",
}
# Checksums of the published files, in the order above, as torchvision and TensorFlow Datasets record them.
_MNIST_FILES = (
    "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "d53e105ee54ea40749a09fcbcd1e9432",
    "9fb629c4189551a2d022fa330f9573f3",
    "ec29112dd5afa0611ce80d1b7f02629c",
)
_FASHION_FILES = (
    "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
)
_CIFAR_FILES = {
    10: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    100: "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
}
# Debian packed the files anew, so its copy is known by the SHA-256 of the four arrays.
_FASHION_CONTENT = "ca3ab2a37f845e1b8ae23cab1b51749a3011ba3bf1d9016176d75cbaabac376f"
_FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip


@cache
def builtin_sources() -> dict[str, Callable[[DataOptions], Manifest]]:
    """Each name's reader."""
    readers: dict[str, Callable[[DataOptions], Manifest]] = {
        "digits": lambda _: _digits(),
        "fashion-mnist": lambda _: _fashion_mnist(),
        "mnist": lambda _: idx_manifest("mnist", _fetch_idx("mnist", _MNIST_HOME, _MNIST_FILES), ()),
        "cifar10": partial(_cifar, 10),
        "cifar100": partial(_cifar, 100),
    }
    for collection in read_yaml(Path(__file__).with_name("medmnist.yaml")).values():
        for name, md5 in collection["md5"].items():
            readers[name] = partial(_medmnist, name, md5, collection["classes"])
    return readers


def read_builtin(name: str, options: DataOptions) -> Manifest:
    return builtin_sources()[name](options)


def builtin_named(word: str) -> str | None:
    """The built-in name that `word` spells, as `CIFAR-10` does `cifar10`."""

    def bare(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "")

    return next((name for name in builtin_sources() if bare(name) == bare(word)), None)


def _digits() -> Manifest:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    is_test = np.zeros(len(images), bool)
    for digit in range(10):
        is_test[np.flatnonzero(digits.target == digit)[4::5]] = True
    train = rows_as_samples("digits", "train", images[~is_test], digits.target[~is_test])
    return Manifest(train + rows_as_samples("digits", "test", images[is_test], digits.target[is_test]))


def _fashion_mnist() -> Manifest:
    for folder in (DEBIAN_FASHION, data_folder() / "fashion-mnist"):
        with suppress(UserError):
            arrays = {key: read_idx(folder / name) for key, name in _IDX_NAMES.items()}
            if hashlib.sha256(b"".join(array.data for array in arrays.values())).hexdigest() == _FASHION_CONTENT:
                break
    else:
        arrays = _fetch_idx("fashion-mnist", _FASHION_HOME, _FASHION_FILES)
    return idx_manifest("fashion-mnist", arrays, _FASHION_CLASSES)


def _fetch_idx(name: str, home: str, checksums: tuple[str, ...]) -> dict[tuple[str, str], np.ndarray]:
    pairs = zip(_IDX_NAMES.values(), checksums, strict=True)
    paths = fetch([Published(file, f"{home}/{file}", checksum) for file, checksum in pairs], data_folder() / name)
    return {key: read_idx(path) for key, path in zip(_IDX_NAMES, paths, strict=True)}


def _cifar(classes: int, options: DataOptions) -> Manifest:
    name = f"cifar-{classes}-binary.tar.gz"
    (path,) = fetch([Published(name, f"{_CIFAR_HOME}/{name}", _CIFAR_FILES[classes])], data_folder())
    return read_cifar(path, options)


def _medmnist(name: str, md5: str, classes: list[str], options: DataOptions) -> Manifest:
    (path,) = fetch([Published(f"{name}.npz", f"{_MEDMNIST_HOME}/{name}.npz?download=1", md5)], data_folder())
    return read_npz(path, options, classes)
