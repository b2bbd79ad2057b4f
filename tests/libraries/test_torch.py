import gc

import numpy as np
import pytest
import torch

import xbackend as xb


def to_torch(buffer, **options):
    return torch.from_dlpack(np.from_dlpack(buffer, device="cpu", **options))


def test_the_manual(manual):
    manual("torch")


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int16, torch.float16, torch.float64, torch.complex64], ids=str
)
def test_both_ways(ctx, dtype):
    tensor = torch.arange(12).reshape(3, 4).to(dtype)
    for view in (tensor, tensor.T, tensor[1], tensor[1, 1], tensor[:0], tensor[:, :1].expand(3, 5)):
        x = ctx.from_dlpack(view)
        np.testing.assert_array_equal(x.get(), view.numpy(), strict=True)
        assert torch.equal(to_torch(x), view)
        assert torch.equal(torch.from_dlpack(x.__dlpack__(max_version=(1, 0), dl_device=(1, 0))), view)


@pytest.mark.backend("opencl")
def test_torch_takes_a_buffer_directly(ctx):
    assert torch.from_dlpack(ctx.to_device(np.arange(3))).tolist() == [0, 1, 2]


def test_what_cannot_cross(ctx):
    with pytest.raises(BufferError, match="dtype"):
        ctx.from_dlpack(torch.zeros(2, dtype=torch.bfloat16))
    with pytest.raises(BufferError, match="gradient"):
        ctx.from_dlpack(torch.zeros(2, requires_grad=True))


def test_either_side_may_go_first(selector):
    with xb.open(selector) as ctx:
        x = ctx.from_dlpack(torch.full((1 << 20,), 3))
        gc.collect()
        torch.zeros(1 << 20, dtype=torch.int64)
        ctx.elementwise("long *x", "x[i] += 1;")(x)
        tensor = to_torch(x)
        x.free()
    del x, ctx
    gc.collect()
    assert tensor.sum() == 4 << 20


@pytest.mark.backend("sycl")
def test_memory_is_shared_where_the_device_allows(ctx):
    tensor, visible = torch.zeros(4, dtype=torch.int32), ctx.zeros(4, "i4", host_visible=True)
    ctx.queue.fill(ctx.from_dlpack(tensor, copy=False), 5).wait()
    to_torch(visible, copy=False).add_(tensor)
    assert visible.get().tolist() == [5] * 4
