"""Tools that hook, wrap or swap layers, on plain models and on those accelerated before or after the change."""

import copy
from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from tests.speed.helpers import IMAGES, assert_near, core_nodes, each_family, logits_and_gradients, small, with_core
from visionmlp import fuse
from visionmlp.speed import accelerate


@pytest.fixture(params=["never", "before", "after"])
def changed(request):
    """`changed(model, change)` gives what `change` makes of the model, which is accelerated at the chosen time."""

    def apply(model, change):
        model = change(accelerate(model) if request.param == "before" else model)
        return accelerate(model) if request.param == "after" else model

    return apply


def linear_layers(model):
    return [layer for layer in model.modules() if isinstance(layer, nn.Linear)]


@each_family
def test_lora_trains_every_adapter_and_merges(name, changed):
    peft = pytest.importorskip("peft")
    model = small(name)
    count, without_adapters = len(linear_layers(model)), model.eval()(IMAGES)
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    model = changed(model, lambda model: peft.get_peft_model(model, config))

    _, gradients = logits_and_gradients(model.train())
    assert len(gradients) == 2 * count and all(gradient.any() for gradient in gradients)

    logits = model.eval()(IMAGES)
    assert not torch.allclose(logits, without_adapters)
    assert_near(fuse(model)(IMAGES), logits)
    merged = model.merge_and_unload()
    assert_near(merged(IMAGES), logits)
    assert_near(fuse(merged)(IMAGES), logits)
    assert core_nodes(accelerate(merged.requires_grad_())(IMAGES)) >= with_core(6)


@each_family
@pytest.mark.parametrize("training", [False, True])
def test_a_hook_on_any_layer_fires_once(name, training, changed):
    untouched = small(name).train(training)
    layers = [path for path, layer in untouched.named_modules() if not list(layer.children())]
    for path in layers:
        calls = Counter()

        def hooked(model, path=path, calls=calls):
            model.get_submodule(path).register_forward_hook(lambda *_: calls.update([path]))
            return model

        changed(copy.deepcopy(untouched), hooked)(IMAGES)
        assert calls == {path: 2 if path.endswith("drop_path") else 1}


def test_a_hook_on_reduce_changes_the_border_too(changed):
    def hooked(model):
        model.stages[0].blocks[0].local_mix.mix.reduce.register_forward_hook(lambda _, __, output: 2 * output)
        return model

    doubled = small("caterpillar_nano").eval()
    for weight in doubled.stages[0].blocks[0].local_mix.mix.reduce.parameters():
        weight.detach().mul_(2)
    model = changed(small("caterpillar_nano").eval(), hooked)
    assert_near(model(IMAGES), doubled(IMAGES))
    assert_near(fuse(model)(IMAGES), doubled(IMAGES))


@each_family
def test_pruning(name, changed):
    def pruned(model):
        for layer in linear_layers(model):
            for parameter in dict(layer.named_parameters()):
                prune.l1_unstructured(layer, parameter, 0.5)
        return model

    model, zeroed = changed(small(name), pruned), pruned(small(name))
    for layer in linear_layers(zeroed):
        for parameter in dict(layer.named_parameters()):
            prune.remove(layer, parameter.removesuffix("_orig"))
    for _ in range(2):  # A weight that is read without calling its layer belongs to the last step's graph.
        logits = model(IMAGES)
        logits.sum().backward()
        assert_near(logits, zeroed(IMAGES))
    for layer in linear_layers(model):
        assert layer.weight_orig.grad.any() and not layer.weight_orig.grad[layer.weight_mask == 0].any()
    assert_near(fuse(model)(IMAGES), zeroed.eval()(IMAGES))


@each_family
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_dynamic_quantisation(name, changed):
    model, images = small(name).eval(), IMAGES
    expected = model(images)
    quantised = changed(model, lambda model: torch.ao.quantization.quantize_dynamic(model, {nn.Linear}))
    assert not linear_layers(quantised)
    for logits in (quantised(images), fuse(quantised)(images)):
        assert 0 < torch.dist(logits, expected) < 0.05 * expected.norm()


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return 2 * result.as_subclass(torch.Tensor) if function is nn.functional.linear else result


def test_a_weight_with_its_own_arithmetic_keeps_it():
    model = small("caterpillar_nano")
    expected = copy.deepcopy(model)
    expected.stages[0].blocks[0].global_mix.mix.fuse.weight.detach().mul_(2)
    layer = model.stages[0].blocks[0].global_mix.mix.fuse
    layer.weight = nn.Parameter(layer.weight.detach().as_subclass(Doubling))
    assert_near(accelerate(model)(IMAGES), expected(IMAGES))


def test_removing_a_hook_brings_the_fast_form_back():
    model = accelerate(small("caterpillar_nano"))
    with model.stages[0].blocks[0].mlp.fc1.register_forward_hook(lambda *_: None):
        assert core_nodes(model(IMAGES)) == with_core(10)
    assert core_nodes(model(IMAGES)) == with_core(11)
