# The data sets that a plan's `expect` can name. `images` is what a run trains on beside its validation split.
mini-imagenet:
  about: >-
    Mini-ImageNet at 84 px as the README of the Caterpillar authors' repository links it: 60,000 images in the folders
    train and val, with all 100 classes in both. It is not the few-shot split of 64, 16 and 20 classes. The paper does not
    say how many are tested on.
  images: 45000
  classes: 100
  size: 84
  counts: {all: 60000, test: some}
cifar10:
  about: CIFAR-10 with its official 50,000 training and 10,000 test images.
  images: 45000
  classes: 10
  size: 32
  counts: {train: 50000, test: 10000}
cifar100:
  about: CIFAR-100 with its 100 fine classes, and its official 50,000 training and 10,000 test images.
  images: 45000
  classes: 100
  size: 32
  counts: {train: 50000, test: 10000}
fashion-mnist:
  about: Fashion-MNIST with its official 60,000 training and 10,000 test images.
  images: 55000
  classes: 10
  size: 28
  channels: 1
  counts: {train: 60000, test: 10000}
imagenet:
  about: ImageNet-1K (ILSVRC 2012) with 1,281,167 images in train, and the 50,000 in val to test on.
  images: 1276000
  classes: 1000
  counts: {train: 1281167, test: 50000}
resisc45:
  about: NWPU-RESISC45 with 27,000 images in train and 4,500 in test. The paper does not say which, so divide it yourself.
  images: 24300
  classes: 45
  counts: {train: 27000, test: 4500}
chest-xray:
  about: Kermany's chest X-rays, normal or pneumonia, with 5,216 images in train and 624 in test.
  images: 5216
  classes: 2
  counts: {train: 5216, test: 624}
